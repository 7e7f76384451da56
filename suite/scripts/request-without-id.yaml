about: The method of a request, in a message that has no id to answer to.
revisions: ..2025-11-25
transport: stdio
invalid: true
steps:
  - notify: ping
