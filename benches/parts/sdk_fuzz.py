"""How much of what an SDK server can take `fuzz` gives it."""

import json
from statistics import mean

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


def fuzz(settings: Settings, server: list[str], instances: int) -> tuple[float, float, float]:
    """Requests a second, and the cores that the servers and we use."""
    launch, duration = bare_client.launch_seconds(server), LONGER * settings.seconds
    options = ["fuzz", "--seed", "1", "--jobs", str(instances), "--revision", REVISION]
    options += ["--duration", f"{duration}s", "--format", "json"]
    outcome = ours.test(settings, server, *options).expect(*ours.TESTED)
    # Confirming a finding comes after the duration, and is no fuzzing.
    rate = json.loads(outcome.stdout)["run"]["requests"] / (duration - launch)
    seconds = outcome.seconds
    return rate, outcome.children_cpu_seconds / seconds, outcome.own_cpu_seconds / seconds


def row(settings: Settings, name: str, server: list[str], instances: int) -> list[str]:
    # The speed of a shared machine drifts, so the bare client runs on both sides of each run.
    ceilings, runs = [bare_client.calls_per_second(server, instances, settings.seconds)], []
    for _ in range(settings.rounds):
        runs.append(fuzz(settings, server, instances))
        ceilings.append(bare_client.calls_per_second(server, instances, settings.seconds))
    ceiling, (rate, *cores) = mean(ceilings), map(mean, zip(*runs, strict=True))
    rates = [f"{ceiling:,.0f}", f"{rate:,.0f}", f"{rate / ceiling:.0%}"]
    return [name, str(instances), *rates, *(f"{used:.2f}" for used in cores)]


def measure(settings: Settings) -> str:
    header = ["Server", "Instances", "Bare client, calls/s", "`fuzz`, requests/s", "Share"]
    rows = [
        row(settings, name, server, instances)
        for name, server in settings.sdk_servers(TIMED).items()
        for instances in INSTANCES
    ]
    how = f"Means of {settings.rounds} runs of {LONGER * settings.seconds} s of `fuzz`, "
    how += f"between {settings.rounds + 1} of {settings.seconds} s of the bare client"
    return table([*header, "Servers' cores", "Our cores"], rows) + measured(how)
