about: Methods that left the protocol with the handshake.
revisions: 2026-07-28..
steps:
  - request: ping
  - request: logging/setLevel
    params: { level: info }
