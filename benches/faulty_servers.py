"""Pairs of servers that differ by a fault: the fixture's switches, and releases of SDKs."""

import json
import random
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packages import Package
from settings import ROOT, Settings

Command = tuple[str, ...]


@dataclass(frozen=True)
class Fault:
    name: str
    faulty: Command
    control: Command
    # Where it can show, the cheapest first.
    transports: tuple[str, ...]


def fixture_faults(settings: Settings) -> dict[str, Fault]:
    """Those that break the specification, and need neither credentials nor HTTP+SSE."""
    lines = [
        line.split()
        for path in (ROOT / "tests/faults").glob("*.txt")
        for line in path.read_text().splitlines()
    ]
    listed = {words[0] for words in lines if words}
    transports = {"any": ("stdio", "http"), "stdio": ("stdio",), "http": ("http",)}
    return {
        name: Fault(name, (settings.fixture, "--fault", name), (settings.fixture,), where)
        for switch in json.loads(subprocess.check_output([settings.fixture, "--list"]))
        if (name := switch["name"]) in listed
        and switch["kind"] in ("fault", "deep fault")
        and switch["needs"] not in ("token", "secret")
        and (where := transports.get(switch["transport"]))
    }


def sample(names: list[str], settings: Settings) -> list[str]:
    size = min(settings.sample, len(names))
    return sorted(random.Random(settings.seed).sample(sorted(names), size))


def bugs_folder(settings: Settings) -> Path:
    if not settings.shared:
        sys.exit("faults needs the folder that holds sdk-bugs: --shared, or MCP_CONFORM_SHARED")
    return settings.shared / "sdk-bugs"


def fixed_bugs(settings: Settings) -> list[Any]:
    """A bug that no release has fixed has no control."""
    cases = json.loads((bugs_folder(settings) / "cases.json").read_bytes())
    return [case for case in cases if "fixed" in case]


def release(case: Any, role: str) -> Package:
    registry, name = case["sdk"].split(":")
    folder = f"releases/{Path(name).name}-{case[role]}"
    return Package(folder, registry, name, case[role], tuple(case["pins"]))


def install_releases(settings: Settings) -> None:
    for case in fixed_bugs(settings):
        for package in (release(case, "bad"), release(case, "fixed")):
            package.install(settings)
            # Node looks for the SDK above the script.
            servers = package.home(settings) / "servers"
            servers.mkdir(exist_ok=True)
            for script in (bugs_folder(settings) / "servers").glob("*.*"):
                shutil.copyfile(script, servers / script.name)


def sdk_bugs(settings: Settings) -> list[Fault]:
    def command(case: Any, role: str) -> Command:
        package = release(case, role)
        runner = "node" if package.registry == "npm" else package.program(settings, "python")
        return runner, str(package.home(settings) / "servers" / case["server"])

    # A bug that was seen over stdio may show over HTTP too.
    transports = {"stdio": ("stdio", "http"), "http": ("http",)}
    return [
        Fault(
            case["name"],
            command(case, "bad"),
            command(case, "fixed"),
            transports[case["transport"]],
        )
        for case in fixed_bugs(settings)
    ]
