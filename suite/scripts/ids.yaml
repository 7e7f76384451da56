about: Each kind of id that a client may use comes back unchanged.
steps:
  - { request: "${ping}", id: 0 }
  - { request: "${ping}", id: -7 }
  - { request: "${ping}", id: 4394967297 }
  - { request: "${ping}", id: 9007199254740991 }
  - { request: "${ping}", id: "a-string" }
  - { request: "${ping}", id: "7700077" }
  - { request: "${ping}", id: "007" }
  - { request: "${ping}", id: "" }
  - { request: "${ping}", id: "请求 \"一\" \\ 🙂" }
  - { request: "${ping}", id: "3f2b8c1e-5d47-4a90-b6e3-0c9d7a1f4e28-3f2b8c1e-5d47-4a90-b6e3-0c9d7a1f4e28" }
  # An error repeats the id as well.
  - { request: mcp-conform/no-such-method, id: "id-of-an-error" }
