"""What the sandbox adds to a launch, and takes off the rate of `fuzz`."""

import json
from statistics import median

import ours
from page import measured, table, times
from process import scratch
from settings import Settings

MODES = ("off", "require")
SERVERS = ["python-mcp1", "typescript1", "rmcp-release"]
LAUNCHES = 20
SCRIPT = "steps:\n  - list: tools\n"


def launch_seconds(settings: Settings, server: list[str], mode: str) -> float:
    """Each script of a replay has a launch of its own."""
    with scratch() as scripts:
        for number in range(LAUNCHES):
            (scripts / f"{number}.yaml").write_text(SCRIPT)
        options = ["replay", str(scripts), "--sandbox", mode, "--jobs", "1", "--format", "json"]
        outcome = ours.test(settings, server, *options).expect(*ours.TESTED)
    return outcome.seconds / int(json.loads(outcome.stdout)["run"]["sessions"])


def requests_per_second(
    settings: Settings, server: list[str], mode: str, tools: list[str]
) -> float:
    options = ["fuzz", "--seed", "1", "--duration", f"{settings.seconds}s", "--sandbox", mode]
    options += [f"--call={tool}" for tool in ("none", *tools)]
    outcome = ours.test(settings, server, *options, "--format", "json").expect(*ours.TESTED)
    return int(json.loads(outcome.stdout)["run"]["requests"]) / settings.seconds


def readers(settings: Settings, server: list[str]) -> list[str]:
    """Only these get the same calls in the sandbox and outside."""
    outcome = ours.test(settings, server, "--call", "none", "--format", "json")
    tools = json.loads(outcome.expect(*ours.TESTED).stdout)["servers"][0]["tools"]
    marks = {tool["name"]: tool["definition"].get("annotations", {}) for tool in tools}
    return [name for name in marks if marks[name].get("readOnlyHint")]


def row(settings: Settings, name: str, server: list[str]) -> list[str]:
    tools, rounds = readers(settings, server), range(settings.rounds)
    launches = [[launch_seconds(settings, server, mode) for mode in MODES] for _ in rounds]
    rates = [[requests_per_second(settings, server, mode, tools) for mode in MODES] for _ in rounds]
    live, added = median(off for off, _ in launches), median(on - off for off, on in launches)
    rate, ratio = median(off for off, _ in rates), median(on / off for off, on in rates)
    return [name, f"{live * 1000:.0f} ms", f"{added * 1000:+.0f} ms", f"{rate:,.0f}", times(ratio)]


def measure(settings: Settings) -> str:
    header = ["Server", "Live launch", "Sealed", "Live `fuzz`, requests/s", "Sealed"]
    servers = {"fixture-server": [settings.fixture, "--plain"]} | settings.sdk_servers(SERVERS)
    rows = [row(settings, name, server) for name, server in servers.items()]
    how = f"Medians of {settings.rounds} pairs of {LAUNCHES} launches, and of {settings.seconds} s"
    return table(header, rows) + measured(f"{how} of `fuzz`")
