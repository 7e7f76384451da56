//! The limits of hosts, as their public reports gave them in January 2027.

use std::time::Duration;

/// The Anthropic, OpenAI and Bedrock APIs, for a tool's name with the host's prefix.
pub const TOOL_NAME: usize = 64;
/// Claude Code calls a tool `mcp__SERVER__TOOL`.
pub const PREFIX_BESIDE_SERVER: usize = "mcp____".len();
/// The user picks the server's name in a host, and can be expected to keep it this short.
pub const SERVER_LABEL: usize = 16;
/// The Anthropic API, for a top-level property.
pub const PROPERTY_NAME: usize = 64;
/// Claude Code since 2.1.84, in UTF-16 units.
pub const DESCRIPTION: usize = 2048;
/// VS Code, over all servers.
pub const TOOLS: usize = 128;
/// A tenth of a context of 200,000 tokens. No host enforces it.
pub const TOOL_LIST_TOKENS: usize = 20_000;
/// Claude Code.
pub const RESULT_TOKENS: usize = 25_000;
/// Codex before spring 2026; it now waits 30 s.
pub const START: Duration = Duration::from_secs(10);
/// Clients on the TypeScript SDK.
pub const CALL: Duration = Duration::from_secs(60);
