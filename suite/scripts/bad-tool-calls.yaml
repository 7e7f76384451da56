about: Calls that name no tool.
needs: tools
invalid: true
steps:
  - request: tools/call
    params: { name: mcp-conform-missing-tool, arguments: {} }
    made-up: { name: mcp-conform-missing }
  - request: tools/call
    params: { arguments: {} }
  - request: tools/call
    params: { name: 7 }
  - request: tools/call
    params: { name: mcp-conform-missing-tool, arguments: text }
