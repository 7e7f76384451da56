about: A method and a notification that no revision defines.
steps:
  - request: mcp-conform/no-such-method
  - request: tools/no-such-method
    params: { name: none }
  - notify: notifications/mcp-conform/no-such-notification
