about: The client says that its roots have changed, and the server carries on.
revisions: ..2025-11-25
steps:
  - notify: notifications/roots/list_changed
  - request: ping
