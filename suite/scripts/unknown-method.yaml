about: A method and a notification that no revision defines.
steps:
  - request: mcp-conform/no-such-method
  - notify: notifications/mcp-conform/no-such-notification
