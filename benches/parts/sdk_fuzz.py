"""How much of what an SDK server can take `fuzz` gives it."""

import json

import bare_client
import ours
from page import measured, table
from settings import Settings

INSTANCES = 2
# Ours has to be long enough to dwarf the launches and the opening probes.
LONGER = 3


def row(settings: Settings, name: str, server: list[str]) -> list[str]:
    launch = bare_client.launch_seconds(server)
    ceiling = bare_client.calls_per_second(server, INSTANCES, settings.seconds)
    options = ["fuzz", "--seed", "1", "--jobs", str(INSTANCES), "--format", "json"]
    options += ["--duration", f"{LONGER * settings.seconds}s"]
    outcome = ours.test(settings, server, *options).expect(*ours.TESTED)
    run, seconds = json.loads(outcome.stdout)["run"], outcome.seconds - launch
    # This rule is observed once for each answered `tools/call`.
    calls = sum(observed["slow-call"] for observed in run["observations"])
    rates = (ceiling, run["requests"] / seconds, calls / seconds)
    return [name, *(f"{rate:,.0f}" for rate in rates), f"{calls / seconds / ceiling:.0%}"]


def measure(settings: Settings) -> str:
    header = ["Server", "Bare client, calls/s", "`fuzz`, requests/s", "`fuzz`, calls/s", "Share"]
    rows = [row(settings, name, server) for name, server in settings.sdk_servers().items()]
    how = f"{settings.seconds} s of the bare client and {LONGER * settings.seconds} s of `fuzz`"
    return table(header, rows) + measured(how)
