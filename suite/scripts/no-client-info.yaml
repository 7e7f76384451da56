about: A client need not say who it is.
revisions: 2026-07-28..
steps:
  - message:
      jsonrpc: "2.0"
      id: anonymous
      method: server/discover
      params:
        _meta:
          io.modelcontextprotocol/protocolVersion: "2026-07-28"
          io.modelcontextprotocol/clientCapabilities: {}
