"""The default check of each SDK server, against the time that the server takes to start."""

from statistics import median

import bare_client
import ours
from page import measured, table, times
from settings import TIMED, Settings


def row(settings: Settings, name: str, server: list[str]) -> list[str]:
    # The first launch fills the caches of files and bytecode.
    bare_client.launch_seconds(server)
    launches, checks = [], []
    for _ in range(settings.rounds):
        launches.append(bare_client.launch_seconds(server))
        checks.append(ours.test(settings, server).expect(*ours.TESTED))
    launch, check = median(launches), median(check.seconds for check in checks)
    budget, cpu = 5 * launch + 1, median(check.own_cpu_seconds for check in checks)
    servers_cpu = median(check.children_cpu_seconds for check in checks)
    seconds = [f"{value:.2f} s" for value in (launch, budget, check, servers_cpu, cpu)]
    return [name, *seconds[:3], times(check / budget), *seconds[3:]]


def measure(settings: Settings) -> str:
    header = ["Server", "Bare launch", "Budget", "Check", "Against the budget"]
    header += ["Servers' CPU time", "Our CPU time"]
    rows = [row(settings, name, server) for name, server in settings.sdk_servers(TIMED).items()]
    return table(header, rows) + measured(f"Medians of {settings.rounds} runs")
