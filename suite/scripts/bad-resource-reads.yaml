about: Reads that name no resource.
needs: resources
invalid: true
steps:
  - request: resources/read
    params: { uri: mcp-conform-missing is not a URI }
    made-up: { name: mcp-conform-missing }
  - request: resources/read
    params: {}
  - request: resources/read
    params: { uri: 7 }
