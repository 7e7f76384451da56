# How to recognise each SDK, and what it is known to do by itself. The keys are explained in
# src/sdk.rs. A package that is built on another comes before it. Add a habit only after seeing it
# on an ordinary server, and `fixed` only after seeing it gone from that release.

- package: pypi:fastmcp
  signs: ["gofastmcp.com", "validation error for call[", "validation errors for call[", '"_fastmcp":', '"fastmcp":{']
  version_after: "FastMCP "
  base: pypi:mcp

- package: pypi:mcp
  signs: ["Processing request of type ", '"message":"Invalid request parameters"', "site-packages/mcp/"]
  hints: ["Error executing tool ", "Unknown tool: ", '"experimental":{}']

- package: npm:@modelcontextprotocol/sdk
  signs: ["MCP error -32"]
  hints: ['"message":"Method not found"']

- package: npm:@modelcontextprotocol/server
  signs: []
  hints: ['"message":"Method not found"']

- package: cargo:rmcp
  signs: ['"name":"rmcp"', "failed to deserialize parameters: "]
  version_after: '"name":"rmcp","version":"'
