"""How to start the peers that more than one part runs."""

import json
import shlex
from pathlib import Path

from packages import MCP_FUZZER, OFFICIAL, TOOLTEST, WALLFACER, node22
from settings import Settings

# A URL, or the command of a stdio server.
Target = str | list[str]

# Its deeply nested arguments get no reply from most SDKs, so it waits this long for each tool.
WALLFACER_CALL_MS = 2000
OFFICIAL_REVISIONS = ("2025-11-25", "2026-07-28")


def wallfacer(settings: Settings, target: Target, folder: Path, *options: str) -> list[str]:
    if isinstance(target, str):
        server = f'kind = "http"\nurl = "{target}"'
    else:
        command, arguments = json.dumps(target[0]), json.dumps(target[1:])
        server = f'kind = "stdio"\ncommand = {command}\nargs = {arguments}'
    (folder / "wallfacer.toml").write_text(
        f"[target]\n{server}\ntimeout_ms = {WALLFACER_CALL_MS}\n"
        '[allow_destructive]\ntools = [".*"]\n'
    )
    return [WALLFACER.program(settings, "wallfacer"), *options, "--seed", "1", "--format", "json"]


def tooltest(settings: Settings, target: Target, *options: str) -> list[str]:
    if isinstance(target, str):
        server = ["http", "--url", target]
    else:
        server = ["stdio", "--command", target[0], *(f"--arg={word}" for word in target[1:])]
    # Without lenient sourcing it calls only tools whose arguments an earlier reply held.
    program = TOOLTEST.program(settings, "tooltest")
    return [program, "--json", "--lenient-sourcing", *options, *server]


def mcp_fuzzer(settings: Settings, target: Target, *options: str) -> list[str]:
    if isinstance(target, str):
        server = ["--protocol", "streamablehttp", "--endpoint", target]
    else:
        server = ["--protocol", "stdio", "--endpoint", shlex.join(target)]
    program = MCP_FUZZER.program(settings, "mcp-fuzzer")
    return [program, *server, "--seed", "1", "--timeout", str(settings.timeout), *options]


def official(settings: Settings, url: str, revision: str, *options: str) -> list[str]:
    program = [node22(settings), OFFICIAL.program(settings, "conformance")]
    return [*program, "server", "--url", url, "--requirements", revision, *options]
