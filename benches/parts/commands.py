"""The commands that need no server, and the check on each transport."""

from pathlib import Path
from statistics import median

import ours
import peers
from page import measured, table, times
from process import run, scratch, served
from settings import Settings

FORMATS = ("text", "json", "junit", "sarif", "markdown", "html", "github")
# Findings of several kinds, some of them on each tool.
FAULTS = ("--fault", "arguments-unchecked", "--fault", "ttl-missing", "--fault", "stdout-banner")
REPORTS = {"ordinary": (), "large": ("--tools", "1000", "--resources", "10000")}
REPEATS_IN_A_ROUND = 5


def store_reports(settings: Settings, folder: Path) -> None:
    """Each report, and an earlier one without its findings."""
    for size, padding in REPORTS.items():
        for name, faults in ((f"{size}.json", FAULTS), (f"{size}-before.json", ())):
            server = [settings.fixture, *padding, *faults]
            ours.test(settings, server, "--report", str(folder / name)).expect(*ours.TESTED)


def command_lines() -> dict[str, list[list[str]]]:
    """Each command's words: once, or once for each report."""
    lines = {
        " ".join(words): [words]
        for words in (["--version"], ["explain"], ["explain", "server-crash"])
    }
    for form in ("text", "json"):
        lines[f"diff --format {form}"] = [
            ["diff", "--format", form, f"{size}-before.json", f"{size}.json"] for size in REPORTS
        ]
    for form in FORMATS:
        lines[f"report --format {form}"] = [
            ["report", "--format", form, f"{size}.json"] for size in REPORTS
        ]
    return lines


def offline(settings: Settings) -> str:
    repeats = REPEATS_IN_A_ROUND * settings.rounds
    with scratch() as folder:
        store_reports(settings, folder)

        def seconds(*argv: str) -> float:
            return median(run(argv, folder).expect(0, 1).seconds for _ in range(repeats))

        floor = seconds("true")
        rows = []
        for name, lines in command_lines().items():
            medians = [seconds(settings.ours, *words) for words in lines]
            cells = [f"{took * 1000:.1f} ms, {times(took / floor)}" for took in medians]
            rows.append([f"`{name}`", *cells, *[""] * (len(REPORTS) - len(cells))])
        sizes = [
            f"{size.capitalize()} ({(folder / f'{size}.json').stat().st_size / 1024:,.0f} KiB)"
            for size in REPORTS
        ]
    how = f"Medians of {repeats} runs, and their ratio to `true` at {floor * 1000:.1f} ms"
    return table(["Command", *sizes], rows) + measured(how)


def official_seconds(settings: Settings, server: list[str]) -> float:
    with scratch() as folder, served(server, folder) as url:
        runs = [peers.official(settings, url, revision) for revision in peers.OFFICIAL_REVISIONS]
        return sum(run(argv, folder).expect(0, 1).seconds for argv in runs)


def transport_row(settings: Settings, name: str, server: list[str]) -> list[str]:
    def check(transport: str) -> float:
        return ours.test(settings, server, transport=transport).expect(*ours.TESTED).seconds

    rounds = [
        (check("stdio"), check("http"), official_seconds(settings, server))
        for _ in range(settings.rounds)
    ]
    stdio, http, official = map(median, zip(*rounds, strict=True))
    seconds = [f"{value:.2f} s" for value in (stdio, http, official)]
    return [name, *seconds, times(http / stdio), times(http / official)]


def transports(settings: Settings) -> str:
    servers = {"fixture-server": [settings.fixture]}
    servers |= {
        name: argv for name, argv in settings.sdk_servers().items() if name == "python-mcp2"
    }
    header = ["Server", "stdio", "HTTP", "Official suite", "HTTP to stdio", "HTTP to official"]
    rows = [transport_row(settings, name, server) for name, server in servers.items()]
    return table(header, rows) + measured(f"Medians of {settings.rounds} runs")


def measure(settings: Settings) -> str:
    return f"{offline(settings)}\n\n{transports(settings)}"
