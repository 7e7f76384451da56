"""Time and memory of the default check when the work grows tenfold."""

import json
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from statistics import median

import ours
from page import measured, table, times
from process import Outcome, run, scratch, served
from settings import Settings

SAMPLE_SECONDS = 0.005

Work = Callable[[Settings, str, int], Outcome]


def padded(option: str, settings: Settings, transport: str, amount: int) -> Outcome:
    server = [settings.fixture, option, str(amount)]
    return ours.test(settings, server, transport=transport, sample_every=SAMPLE_SECONDS)


def host_file(settings: Settings, transport: str, amount: int) -> Outcome:
    server = [settings.fixture, "--plain"]
    with scratch() as folder, ExitStack() as running:

        def entry() -> dict[str, object]:
            if transport == "stdio":
                return {"command": server[0], "args": server[1:]}
            return {"type": "http", "url": running.enter_context(served(server, folder))}

        servers = {f"notes{number}": entry() for number in range(amount)}
        (folder / ".mcp.json").write_text(json.dumps({"mcpServers": servers}))
        argv = [settings.ours, "--host-config", ".mcp.json"]
        return run(argv, folder, sample_every=SAMPLE_SECONDS)


WORK: dict[str, tuple[Work, int]] = {
    "100 and 1,000 tools": (partial(padded, "--tools"), 100),
    "1,000 and 10,000 resources": (partial(padded, "--resources"), 1000),
    "Results of 1 and 10 MiB": (partial(padded, "--result-bytes"), 1 << 20),
    "3 and 30 servers": (host_file, 3),
}


def row(settings: Settings, name: str, transport: str) -> list[str]:
    work, amount = WORK[name]
    rounds = [
        [work(settings, transport, size).expect(*ours.TESTED) for size in (amount, 10 * amount)]
        for _ in range(settings.rounds)
    ]
    sizes = list(zip(*rounds, strict=True))
    small, large = (median(outcome.seconds for outcome in runs) for runs in sizes)
    peaks = [f"{max(outcome.memory[-1].peak for outcome in runs):.0f} MiB" for runs in sizes]
    return [name, transport, f"{small:.2f} s", f"{large:.2f} s", times(large / small), *peaks]


def measure(settings: Settings) -> str:
    header = ["Work", "Transport", "Small", "Large", "Ratio", "Peak, small", "Peak, large"]
    rows = [row(settings, name, transport) for name in WORK for transport in ours.TRANSPORTS]
    how = f"Median times and highest peaks of {settings.rounds} runs"
    return table(header, rows) + measured(how)
