about: Lines that are not JSON, and JSON that is not a request.
invalid: true
steps:
  - raw: this is not JSON
  - raw: '{"jsonrpc":"2.0","id":"cut-short","method":"pi'
  - message: { id: no-jsonrpc, method: ping }
  - message: { jsonrpc: "1.0", id: old-jsonrpc, method: ping }
  - message: { jsonrpc: "2.0", id: no-method }
  - message: { jsonrpc: "2.0", id: method-not-text, method: 7 }
  - message: { jsonrpc: "2.0", id: params-not-object, method: ping, params: text }
  - raw: '{"jsonrpc":"2.0","id":null,"method":"ping"}'
  - message: { jsonrpc: "2.0", id: { not: an id }, method: ping }
  - message: 42
  - message: []
  - message: { jsonrpc: "2.0", id: never-asked, result: {} }
