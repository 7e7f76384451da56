"""Faults found and false alarms of each tester, by one rule for all."""

import json
import sys
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from threading import Lock
from typing import TypedDict, TypeVar

import faulty_servers
from faulty_servers import Command, Fault
from gate import Gate
from page import table
from process import NotServing
from settings import ORDINARY, ROOT, Settings
from testers import TESTERS, Complaint, Tester

RECORD = ROOT / "benches/faults.json"
CONTROL_RUNS = 2
CHECKS_SHOWN = 4
# Some peers wait minutes for a slow tool, or for replies that never come.
MOST_RUNS_AT_ONCE = 24
GATE = Gate()

T = TypeVar("T")


class Result(TypedDict):
    # For each fault that was found, the checks that found it.
    sdk_bugs: dict[str, str]
    fixture_faults: dict[str, str]
    # For each correct server that was failed, the number of distinct failures.
    false_alarms: dict[str, int]


class Record(TypedDict):
    seed: int
    population: int
    sample: list[str]
    sdk_bugs: int
    results: dict[str, Result]


class Trial:
    """One tester's runs. Faults share their controls, so no run is made twice."""

    def __init__(self, settings: Settings, tester: Tester) -> None:
        self.settings, self.tester = settings, tester
        self.runs: dict[tuple[Command, str, int], set[Complaint]] = {}
        self.locks: dict[tuple[Command, str, int], Lock] = {}

    def complaints(self, server: Command, transport: str, attempt: int = 0) -> set[Complaint]:
        key = (server, transport, attempt)
        with self.locks.setdefault(key, Lock()):
            if key not in self.runs:
                with GATE.entered():
                    self.runs[key] = self.tester.complaints(self.settings, list(server), transport)
        return self.runs[key]

    def spoken(self, transports: tuple[str, ...]) -> list[str]:
        return [name for name in transports if name != "stdio" or self.tester.speaks_stdio]

    def checks_that_find(self, fault: Fault) -> str:
        if not (spoken := self.spoken(fault.transports)):
            return ""
        try:
            new = self.complaints(fault.faulty, spoken[0])
            for attempt in range(CONTROL_RUNS):
                new = new and new - self.complaints(fault.control, spoken[0], attempt)
        except NotServing:
            # A release from before Streamable HTTP.
            return ""
        return abridged(sorted({complaint.check for complaint in new}))

    def failures(self, server: Command) -> int:
        complaints = self.complaints(server, self.spoken(("stdio", "http"))[0])
        return sum(complaint.is_failure for complaint in complaints)

    def start(self, pool: Executor, bugs: list[Fault], seeded: list[Fault]) -> Callable[[], Result]:
        """Queues all the runs, and gives a function that waits for them."""
        correct = {"fixture": [self.settings.fixture], **self.settings.sdk_servers()}
        alarms = {name: pool.submit(self.failures, tuple(argv)) for name, argv in correct.items()}
        in_sdks, in_fixture = (
            {fault.name: pool.submit(self.checks_that_find, fault) for fault in faults}
            for faults in (bugs, seeded)
        )
        return lambda: Result(
            sdk_bugs=hits(in_sdks), fixture_faults=hits(in_fixture), false_alarms=hits(alarms)
        )


def abridged(checks: list[str]) -> str:
    shown, others = ", ".join(checks[:CHECKS_SHOWN]), checks[CHECKS_SHOWN:]
    return f"{shown} and {len(others)} more" if others else shown


def hits(futures: dict[str, Future[T]]) -> dict[str, T]:
    return {name: future.result() for name, future in futures.items() if future.result()}


def chosen(settings: Settings) -> list[str]:
    if unknown := set(settings.only) - set(TESTERS):
        sys.exit(f"no tester is named {unknown.pop()}; there are {', '.join(TESTERS)}")
    return settings.only or list(TESTERS)


def install(settings: Settings) -> None:
    if settings.server:
        sys.exit("faults takes no --server: each row has to cover the same servers")
    for name in chosen(settings):
        TESTERS[name].install(settings)
    faulty_servers.install_releases(settings)


def union(results: list[Result]) -> Result:
    merged = Result(sdk_bugs={}, fixture_faults={}, false_alarms={})
    for result in results:
        merged["sdk_bugs"] |= result["sdk_bugs"]
        merged["fixture_faults"] |= result["fixture_faults"]
        for server, count in result["false_alarms"].items():
            merged["false_alarms"][server] = merged["false_alarms"].get(server, 0) + count
    return merged


def render(record: Record) -> str:
    results = record["results"]
    titled = {
        f"{tester.title} {tester.package.version}" if tester.package else tester.title: results[
            name
        ]
        for name, tester in TESTERS.items()
        if name in results
    }
    titled["These peers together"] = union([results[name] for name in results if name != "ours"])
    header = [
        "Tester",
        f"SDK bugs found, of {record['sdk_bugs']}",
        f"Fixture faults found, of {len(record['sample'])}",
        "Failures on the clean fixture",
        f"SDK servers failed, of {len(ORDINARY)}",
    ]
    rows = [
        (
            title,
            len(result["sdk_bugs"]),
            len(result["fixture_faults"]),
            result["false_alarms"].get("fixture", 0),
            len(result["false_alarms"].keys() - {"fixture"}),
        )
        for title, result in titled.items()
    ]
    sample = f"{len(record['sample'])} of {record['population']}, drawn with seed {record['seed']}"
    missing = ", ".join(tester.title for name, tester in TESTERS.items() if name not in results)
    gap = f" Not measured: {missing}." if missing else ""
    return f"{table(header, rows)}\n\nThe fixture faults are a sample: {sample}.{gap}"


def measure(settings: Settings) -> str:
    bugs, seeded = faulty_servers.sdk_bugs(settings), faulty_servers.fixture_faults(settings)
    sample = faulty_servers.sample(list(seeded), settings)
    record = Record(
        seed=settings.seed, population=len(seeded), sample=sample, sdk_bugs=len(bugs), results={}
    )
    if settings.only and RECORD.exists():
        record = json.loads(RECORD.read_bytes())
    sampled = [seeded[fault] for fault in record["sample"]]
    pool = ThreadPoolExecutor(MOST_RUNS_AT_ONCE)
    try:
        trials = {
            name: Trial(settings, TESTERS[name]).start(pool, bugs, sampled)
            for name in chosen(settings)
        }
        for name, result in trials.items():
            record["results"][name] = result()
            print(f"{name} is done", file=sys.stderr)
            if settings.write:
                RECORD.write_text(json.dumps(record, indent=2, sort_keys=True) + "\n")
    finally:
        pool.shutdown(cancel_futures=True)
    return render(record)
