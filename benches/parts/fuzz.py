"""Calls a second of each fuzzer, counted by a server that answers at once."""

from collections.abc import Callable
from pathlib import Path
from statistics import median

import peers
from packages import MCP_FUZZER, TOOLTEST, WALLFACER
from page import measured, table, times
from process import run, scratch
from settings import Settings

TALLY = "tally"
CALLS_PER_TALLY_BYTE = 100

# The command for a server, an amount of work and a scratch folder.
Fuzzer = Callable[[list[str], int, Path], list[str]]


def install(settings: Settings) -> None:
    for package in (WALLFACER, TOOLTEST, MCP_FUZZER):
        package.install(settings)


def our_fuzzers(settings: Settings) -> dict[str, Fuzzer]:
    """Their amount is in seconds."""

    def fuzzer(*options: str) -> Fuzzer:
        argv = [settings.ours, "fuzz", "--seed", "1", "--allow-write", TALLY, *options]
        return lambda server, amount, _: [*argv, "--duration", f"{amount}s", "--", *server]

    return {"**mcp-conform**": fuzzer(), "mcp-conform `--jobs 1`": fuzzer("--jobs", "1")}


def peer_fuzzers(settings: Settings) -> dict[str, Fuzzer]:
    """Their amount is in calls for each tool, or in sequences."""

    def wallfacer(server: list[str], amount: int, folder: Path) -> list[str]:
        options = ("fuzz", "--mode", "conform", "--iterations", str(amount))
        return peers.wallfacer(settings, server, folder, *options)

    def tooltest(server: list[str], amount: int, _: Path) -> list[str]:
        return peers.tooltest(settings, server, "--cases", str(amount))

    def mcp_fuzzer(server: list[str], amount: int, _: Path) -> list[str]:
        options = ("--mode", "tools", "--phase", "realistic", "--no-corpus", "--no-safety")
        return peers.mcp_fuzzer(settings, server, *options, "--runs", str(amount))

    return {
        f"wallfacer {WALLFACER.version}": wallfacer,
        f"tooltest {TOOLTEST.version}": tooltest,
        f"mcp-fuzzer {MCP_FUZZER.version}": mcp_fuzzer,
    }


def calls_and_seconds(settings: Settings, fuzzer: Fuzzer, amount: int) -> tuple[int, float]:
    with scratch() as folder:
        tally = folder / TALLY
        tally.touch()
        server = [settings.fixture, "--plain", "--tally", str(tally)]
        seconds = run(fuzzer(server, amount, folder), folder).expect(0).seconds
        return tally.stat().st_size * CALLS_PER_TALLY_BYTE, seconds


def amount_that_fills_a_run(settings: Settings, fuzzer: Fuzzer) -> int:
    amount = 50
    while (seconds := calls_and_seconds(settings, fuzzer, amount)[1]) < settings.seconds / 2:
        amount *= 3
    # Never less: on a busy machine the launch alone may fill a run.
    return max(amount, round(amount * settings.seconds / seconds))


def measure(settings: Settings) -> str:
    others = peer_fuzzers(settings)
    fuzzers = our_fuzzers(settings) | others
    amounts = {name: amount_that_fills_a_run(settings, others[name]) for name in others}
    runs: dict[str, list[float]] = {name: [] for name in fuzzers}
    for _ in range(settings.rounds):
        for name, fuzzer in fuzzers.items():
            amount = amounts.get(name, settings.seconds)
            calls, seconds = calls_and_seconds(settings, fuzzer, amount)
            runs[name].append(calls / seconds)
    rates = {name: median(runs[name]) for name in runs}
    fastest = max(rates[name] for name in others)
    rows = [(name, f"{rate:,.0f}", times(rate / fastest)) for name, rate in rates.items()]
    how = f"Medians of {settings.rounds} runs of about {settings.seconds} s"
    return table(["Fuzzer", "Calls a second", "Against the fastest peer"], rows) + measured(how)
