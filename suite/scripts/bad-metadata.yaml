about: Requests with a version that does not exist, or without the metadata that each must carry.
revisions: 2026-07-28..
invalid: true
steps:
  - request: server/discover
    params: { _meta: { io.modelcontextprotocol/protocolVersion: "1999-01-01" } }
  - request: tools/list
    params: { _meta: { io.modelcontextprotocol/protocolVersion: "2999-01-01" } }
  - request: resources/list
    params: { _meta: { io.modelcontextprotocol/protocolVersion: "2999-01-01" } }
  - message:
      jsonrpc: "2.0"
      id: no-capabilities
      method: server/discover
      params: { _meta: { io.modelcontextprotocol/protocolVersion: "2026-07-28" } }
  - message:
      jsonrpc: "2.0"
      id: no-version
      method: server/discover
      params: { _meta: { io.modelcontextprotocol/clientCapabilities: {} } }
  - message: { jsonrpc: "2.0", id: no-meta, method: server/discover, params: {} }
  # Discovery often has a path of its own.
  - message:
      jsonrpc: "2.0"
      id: list-without-capabilities
      method: tools/list
      params: { _meta: { io.modelcontextprotocol/protocolVersion: "2026-07-28" } }
  - message:
      jsonrpc: "2.0"
      id: list-without-version
      method: tools/list
      params: { _meta: { io.modelcontextprotocol/clientCapabilities: {} } }
