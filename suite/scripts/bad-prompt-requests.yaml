about: Requests that name no prompt.
needs: prompts
invalid: true
steps:
  - request: prompts/get
    params: { name: mcp-conform-missing-prompt }
  - request: prompts/get
    params: {}
