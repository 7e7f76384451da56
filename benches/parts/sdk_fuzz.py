"""How much of what an SDK server can take `fuzz` gives it."""

import json

import bare_client
import ours
from page import measured, table
from settings import Settings

INSTANCES = 2
# Ours has to be long enough to dwarf the launches and the opening probes.
LONGER = 4


def row(settings: Settings, name: str, server: list[str]) -> list[str]:
    launch = bare_client.launch_seconds(server)
    ceiling = bare_client.calls_per_second(server, INSTANCES, settings.seconds)
    options = ["fuzz", "--seed", "1", "--jobs", str(INSTANCES), "--format", "json"]
    options += ["--duration", f"{LONGER * settings.seconds}s"]
    outcome = ours.test(settings, server, *options).expect(*ours.TESTED)
    run = json.loads(outcome.stdout)["run"]
    # Confirming a finding comes after the duration, and is no fuzzing.
    rate = run["requests"] / (LONGER * settings.seconds - launch)
    our_cores = outcome.own_cpu_seconds / outcome.seconds
    return [name, f"{ceiling:,.0f}", f"{rate:,.0f}", f"{rate / ceiling:.0%}", f"{our_cores:.2f}"]


def measure(settings: Settings) -> str:
    header = ["Server", "Bare client, calls/s", "`fuzz`, requests/s", "Share", "Cores that we use"]
    rows = [row(settings, name, server) for name, server in settings.sdk_servers().items()]
    how = f"{settings.seconds} s of the bare client and {LONGER * settings.seconds} s of `fuzz`"
    return table(header, rows) + measured(how)
