# How to recognise each SDK, and what it is known to do by itself. The keys are explained in
# src/sdk.rs. A package that is built on another comes before it. Add a habit only after seeing it
# on an ordinary server, and `fixed` only after seeing it gone from that release.

- package: pypi:fastmcp
  signs: ["gofastmcp.com", "validation error for call[", "validation errors for call[", '"_fastmcp":', '"fastmcp":{']
  version_after: "FastMCP "
  base: pypi:mcp
  habits:
    - { rules: [missing-resource-code], shows: ['"code":0'], fixed: 2.14.0 }
    - { rules: [meta-key-invalid], shows: ['"_fastmcp"'] }
    - { rules: [missing-resource-code, missing-resource-newer-code] }
    - { rules: [unknown-task-mishandled], subject: tasks/list }
    - { rules: [task-on-forbidden-tool], shows: ['"returned_immediately":true'] }

- package: pypi:mcp
  signs: ["Processing request of type ", '"message":"Invalid request parameters"', "site-packages/mcp/"]
  hints: ["Error executing tool ", "Unknown tool: ", '"experimental":{}']
  habits:
    - { rules: [server-crash, no-reply], subject: late cancellation, fixed: 1.3.0 }
    - { rules: [server-crash, no-reply], subject: unknown method, fixed: 1.9.4 }
    - { rules: [ended-session-status], fixed: 1.10.0 }
    - { rules: [completions-undeclared], fixed: 1.11.0 }
    - { rules: [reply-id-mismatch], since: 1.9.4, fixed: 1.12.1 }
    - rules: [foreign-origin-accepted]
      since: 1.10.0
      remedy: >-
        Give the server `transport_security=TransportSecuritySettings(allowed_hosts=…, allowed_origins=…)`.
        From 1.23.0 on that is the default, but only where `host` is 127.0.0.1, localhost or ::1.
    - rules: [foreign-origin-accepted]
      remedy: Upgrade to 1.23.0 or later, and set `transport_security` unless `host` is a loopback address.
    - rules: [crash-on-invalid-input, unresponsive-after-invalid-input]
      subject: input that is not UTF-8
      since: 1.3.0
      fixed: 1.27.0
    - { rules: [output-schema-invalid], shows: ['"$ref"'], fixed: 1.29.1 }
    - { rules: [unknown-method-code], shows: ["-32602"], fixed: 2.0.0 }
    - { rules: [undeclared-log-on-invalid-input], since: 1.18.0, fixed: 2.0.0 }
    - { rules: [missing-resource-code, missing-resource-newer-code], shows: ["Unknown resource"] }
    - { rules: [batch-unsupported] }
    - { rules: [completion-error-mishandled], shows: [ref/prompt, '"argument"', '"result"'] }
    - { rules: [custom-error-code-in-reserved-range], shows: [Connection closed] }
    - rules: [unknown-prompt-mishandled, missing-prompt-argument-mishandled]
      shows: ['"code":0']
    - { rules: [unknown-tool-not-protocol-error], shows: ["Unknown tool"] }
    - { rules: [no-reply-to-invalid-request], subject: malformed message }
    - { rules: [extreme-input-mishandled], subject: unusual JSON }
    - rules: [structured-content-without-text]
      shows: ['"result":[]']
      remedy: An empty list gives no text block, so return an object that holds the list.

- package: npm:@modelcontextprotocol/sdk
  signs: ["MCP error -32"]
  hints: ['"message":"Method not found"']
  habits:
    - { rules: [logging-not-served], fixed: 1.17.5 }
    - { rules: [schema-dialect-not-default], shows: [draft-07] }
    - { rules: [unknown-tool-not-protocol-error], shows: ["MCP error -32602"] }
    - { rules: [missing-resource-newer-code] }
    - { rules: [batch-unsupported] }
    - rules:
        - completion-error-mishandled
        - invalid-log-level-mishandled
        - invalid-request-code
        - task-parameter-not-ignored
      shows: ['"code":-32603']
    - { rules: [no-reply-to-invalid-request], subject: malformed message }

- package: npm:@modelcontextprotocol/server
  signs: []
  hints: ['"message":"Method not found"']
  habits:
    - { rules: [batch-unsupported] }
    - { rules: [missing-resource-newer-code] }
    - { rules: [no-reply-to-invalid-request], subject: malformed message }
    - { rules: [unsupported-version-error-invalid], subject: request in an unsupported version }

- package: cargo:rmcp
  signs: ['"name":"rmcp"', "failed to deserialize parameters: "]
  version_after: '"name":"rmcp","version":"'
  habits:
    - { rules: [server-info-missing, batch-unsupported] }
    - { rules: [no-reply-to-invalid-request], subject: malformed message }
    - { rules: [invalid-log-level-mishandled], shows: ['"method":"tools/list"'] }
    - { rules: [extreme-input-mishandled], subject: unusual JSON }
