about: A second handshake, first with its params missing and with a version of the future.
revisions: ..2025-11-25
transport: stdio
invalid: true
steps:
  - request: initialize
    params: { protocolVersion: "2025-11-25" }
  - request: initialize
    params:
      protocolVersion: "2999-01-01"
      capabilities: {}
      clientInfo: { name: mcp-conform, version: "1" }
  - request: initialize
    params:
      protocolVersion: "2025-11-25"
      capabilities: {}
      clientInfo: { name: mcp-conform, version: "1" }
  - notify: notifications/initialized
