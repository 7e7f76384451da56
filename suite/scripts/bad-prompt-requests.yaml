about: Requests that name no prompt.
needs: prompts
invalid: true
steps:
  - request: prompts/get
    params: { name: mcp-conform-missing-prompt }
    made-up: { name: mcp-conform-missing }
  - request: prompts/get
    params: {}
