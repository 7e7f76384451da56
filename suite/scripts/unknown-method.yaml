about: A method and a notification that no revision defines.
steps:
  - notify: notifications/mcp-conform/no-such-notification
  - request: mcp-conform/no-such-method
  - request: tools/no-such-method
    params: { name: none }
