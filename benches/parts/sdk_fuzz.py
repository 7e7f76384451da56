"""How much of what an SDK server can take `fuzz` gives it."""

import json

import bare_client
import ours
from page import measured, table
from settings import TIMED, Settings

# With one instance a core is left for the client, and with two none is.
INSTANCES = (1, 2)
# Ours has to be long enough to dwarf the launches and the opening probes.
LONGER = 4
# The revision that the bare client speaks.
REVISION = "2025-11-25"


def row(settings: Settings, name: str, server: list[str], instances: int) -> list[str]:
    launch = bare_client.launch_seconds(server)
    ceiling = bare_client.calls_per_second(server, instances, settings.seconds)
    options = ["fuzz", "--seed", "1", "--jobs", str(instances), "--revision", REVISION]
    options += ["--duration", f"{LONGER * settings.seconds}s", "--format", "json"]
    outcome = ours.test(settings, server, *options).expect(*ours.TESTED)
    run = json.loads(outcome.stdout)["run"]
    # Confirming a finding comes after the duration, and is no fuzzing.
    rate = run["requests"] / (LONGER * settings.seconds - launch)
    rates = [f"{ceiling:,.0f}", f"{rate:,.0f}", f"{rate / ceiling:.0%}"]
    cpu = (outcome.children_cpu_seconds, outcome.own_cpu_seconds)
    return [name, str(instances), *rates, *(f"{time / outcome.seconds:.2f}" for time in cpu)]


def measure(settings: Settings) -> str:
    header = ["Server", "Instances", "Bare client, calls/s", "`fuzz`, requests/s", "Share"]
    rows = [
        row(settings, name, server, instances)
        for name, server in settings.sdk_servers(TIMED).items()
        for instances in INSTANCES
    ]
    how = f"{settings.seconds} s of the bare client and {LONGER * settings.seconds} s of `fuzz`"
    return table([*header, "Servers' cores", "Our cores"], rows) + measured(how)
