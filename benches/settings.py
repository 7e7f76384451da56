"""The command line, and where things are."""

import argparse
import json
import os
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
RELEASE = ROOT / "target/release"
SDKS = ROOT / "target/sdks"

# The same ten tools on each SDK.
ORDINARY = [
    *("python-mcp1", "python-mcp2", "fastmcp2", "fastmcp4"),
    *("typescript1", "typescript2", "rmcp"),
]
TIMED = [*ORDINARY, "rmcp-release"]


class Settings(argparse.Namespace):
    parts: list[str]
    write: bool
    isolated: bool
    binaries: Path
    peers: Path
    sdks: Path
    shared: Path | None
    server: list[str]
    rounds: int
    seconds: int
    minutes: float
    runs: int
    sample: int
    seed: int
    timeout: int
    only: list[str]

    @property
    def ours(self) -> str:
        return str(self.binaries / "mcp-conform")

    @property
    def fixture(self) -> str:
        return str(self.binaries / "fixture-server")

    def sdk_servers(self, names: list[str] = ORDINARY) -> dict[str, list[str]]:
        listed = json.loads((self.sdks / "servers.json").read_bytes())
        chosen = self.server or names
        return {server["name"]: server["argv"] for server in listed if server["name"] in chosen}


def folder(text: str) -> Path:
    return Path(text).resolve()


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse(is_default: dict[str, bool]) -> Settings:
    defaults = [name for name in is_default if is_default[name]]
    others = [name for name in is_default if name not in defaults]
    parser = argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)
    add = parser.add_argument
    choice = f"by default {', '.join(defaults)}; also {', '.join(others)}"
    add("parts", nargs="*", metavar="PART", default=defaults, help=choice)
    add("--write", action="store_true", help="put the tables into docs/benchmarks.md")
    add("--isolated", action="store_true", help=argparse.SUPPRESS)

    add = parser.add_argument_group("folders").add_argument
    add("--binaries", type=folder, default=RELEASE, help="our two programs, already built")
    add("--peers", type=folder, default=ROOT / "target/peers", help="where packages are kept")
    add("--sdks", type=folder, default=SDKS, help="what fixtures/sdk/install has filled")
    shared = os.environ.get("MCP_CONFORM_SHARED")
    add("--shared", type=folder, default=shared, help="holds sdk-bugs (MCP_CONFORM_SHARED)")

    add = parser.add_argument_group("sizes").add_argument
    add("--server", action="append", default=[], choices=TIMED, help="only this SDK server")
    add("--rounds", type=positive, default=3, help="runs behind each median (3)")
    add("--seconds", type=positive, default=4, help="length of a run that counts calls (4)")
    add("--minutes", type=float, default=60, help="memory: length of the run (60)")
    add("--runs", type=positive, default=100, help="load: number of checks (100)")
    add("--sample", type=positive, default=25, help="faults: how many of the fixture's (25)")
    add("--seed", type=int, default=1, help="faults: which of them (1)")
    add("--timeout", type=positive, default=10, help="faults: seconds to wait for a reply (10)")
    again = "faults: measure this tester on the recorded sample, and keep the other rows"
    add("--only", action="append", default=[], metavar="TESTER", help=again)

    settings = parser.parse_args(namespace=Settings())
    if unknown := [name for name in settings.parts if name not in is_default]:
        parser.error(f"no part is named {unknown[0]}")
    return settings
