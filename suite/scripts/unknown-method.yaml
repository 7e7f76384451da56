about: A method and a notification that no revision defines.
steps:
  - request: mcp-conform/no-such-method
  - request: tools/no-such-method
    params: { name: none }
  - notify: notifications/mcp-conform/no-such-notification
  # It is the lack of an id that makes a notification, not the name.
  - notify: mcp-conform/no-such-notification
