"""Runs each tester on a server, and reads its report as a set of complaints."""

import json
import re
import shlex
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import packages
import peers
from packages import Package
from peers import Target
from process import run, scratch, served
from settings import Settings

# A whole run may last this many time-outs.
TIMEOUTS_IN_A_RUN = 30

# wallfacer reports the deeply nested arguments that it sent.
sys.setrecursionlimit(10_000)


class Complaint(NamedTuple):
    is_failure: bool
    check: str
    subject: str = ""


NO_REPORT = Complaint(True, "no report")


class NoReport(Exception):
    """The tester gave up, crashed or ran out of time."""


def parsed(text: bytes) -> Any:
    try:
        return json.loads(text)
    except ValueError as problem:
        raise NoReport from problem


def output(settings: Settings, argv: list[str], folder: Path) -> bytes:
    return run(argv, folder, TIMEOUTS_IN_A_RUN * settings.timeout).stdout


def printed(settings: Settings, argv: list[str], folder: Path) -> Any:
    return parsed(output(settings, argv, folder))


def gist(message: str) -> str:
    """The start of a message, without the values that differ between runs."""
    return re.sub(r"\d+", "N", re.split(r"[:{\n]", message)[0])


def mcp_conform(settings: Settings, target: Target, folder: Path) -> Iterator[Complaint]:
    server = ["--url", target] if isinstance(target, str) else ["--", *target]
    options = ["--call", "all", "--timeout", f"{settings.timeout}s", "--format", "json"]
    report = printed(settings, [settings.ours, *options, *server], folder)
    for finding in report["findings"]:
        if finding["severity"] != "advice":
            yield Complaint(finding["severity"] == "error", finding["rule"], finding["subject"])
    if report["verdict"] == "untested":
        raise NoReport


def official(settings: Settings, target: Target, folder: Path) -> Iterator[Complaint]:
    for revision in peers.OFFICIAL_REVISIONS:
        options = ("--output-dir", revision, "--timeout", str(settings.timeout * 1000))
        output(settings, peers.official(settings, str(target), revision, *options), folder)
        results = list(folder.glob(f"{revision}/*/checks.json"))
        if not results:
            raise NoReport
        for path in results:
            scenario = re.sub(r"-\d{4}-\d\d-\d\dT.*", "", path.parent.name)
            for check in parsed(path.read_bytes()):
                if check["status"] in ("FAILURE", "WARNING"):
                    is_failure = check["status"] == "FAILURE"
                    yield Complaint(is_failure, check["id"], f"{revision} {scenario}")


def tooltest(settings: Settings, target: Target, folder: Path) -> Iterator[Complaint]:
    report = printed(settings, peers.tooltest(settings, target), folder)
    if (outcome := report["outcome"])["status"] == "failure":
        yield Complaint(True, outcome.get("code") or gist(outcome["reason"]))
    for warning in report["warnings"]:
        yield Complaint(False, warning["code"], warning.get("tool", ""))


def wallfacer(settings: Settings, target: Target, folder: Path) -> Iterator[Complaint]:
    # `differential` checks results against output schemas. With the default of 200 iterations,
    # two tools that take a second each would outlast the run.
    for command, *options in (("fuzz", "--iterations", "50"), ("differential",)):
        report = printed(
            settings, peers.wallfacer(settings, target, folder, command, *options), folder
        )
        for finding in report["findings"]:
            is_failure = finding["severity"] != "low"
            yield Complaint(is_failure, f"{command} {finding['kind']['type']}", finding["tool"])


def mcp_fuzzer(settings: Settings, target: Target, folder: Path) -> Iterator[Complaint]:
    argv = peers.mcp_fuzzer(settings, target, "--mode", "all", "--phase", "both")
    output(settings, argv, folder)
    report = folder / "reports/findings.json"
    if not report.exists():
        raise NoReport
    for finding in parsed(report.read_bytes())["findings"]:
        if finding["severity"] in ("critical", "high", "medium"):
            is_failure = finding["severity"] != "medium"
            yield Complaint(is_failure, finding["category"], finding["target"])


def halflist(settings: Settings, target: Target, folder: Path) -> Iterator[Complaint]:
    server = ["--http", target] if isinstance(target, str) else ["--stdio", shlex.join(target)]
    options = ["--timeout", str(settings.timeout), "--format", "json"]
    argv = [packages.HALFLIST.program(settings, "halflist"), "check", *server, *options]
    for suite in printed(settings, argv, folder)["suites"]:
        for check in suite["checks"]:
            if check["status"] in ("FAIL", "WARN"):
                yield Complaint(check["status"] == "FAIL", gist(check["name"]))


def namesake(settings: Settings, target: Target, folder: Path) -> Iterator[Complaint]:
    if isinstance(target, str):
        # It appends the path by itself.
        server = ["--transport", "http", "--url", target.removesuffix("/mcp")]
    else:
        server = ["--command", shlex.join(target)]
    options = ["--timeout", str(settings.timeout), "--format", "json"]
    program = packages.NAMESAKE.program(settings, "mcp-conform")
    report = printed(settings, [program, "server", *server, *options], folder)
    if report["fatal_error"]:
        yield Complaint(True, gist(report["fatal_error"]))
    for check in report["checks"]:
        if not check["passed"]:
            yield Complaint(True, gist(check["name"]))


def mcp_tester(settings: Settings, target: Target, folder: Path) -> Iterator[Complaint]:
    program = packages.MCP_TESTER.program(settings, "mcp-tester")
    options = ["--timeout", str(settings.timeout), "--format", "json"]
    for test in printed(settings, [program, "conformance", str(target), *options], folder)["tests"]:
        if test["status"] in ("Failed", "Warning"):
            yield Complaint(test["status"] == "Failed", gist(test["name"].replace(":", "")))


@dataclass(frozen=True)
class Tester:
    title: str
    package: Package | None
    read: Callable[[Settings, Target, Path], Iterator[Complaint]]
    speaks_stdio: bool = True

    def install(self, settings: Settings) -> None:
        if self.package == packages.OFFICIAL:
            packages.install_official(settings)
        elif self.package:
            self.package.install(settings)

    def complaints(self, settings: Settings, server: list[str], transport: str) -> set[Complaint]:
        found: set[Complaint] = set()
        with scratch() as folder:
            try:
                if transport == "stdio":
                    found.update(self.read(settings, server, folder))
                else:
                    with served(server, folder) as url:
                        found.update(self.read(settings, url, folder))
            except NoReport:
                print(f"no report from {self.title} on {shlex.join(server)}", file=sys.stderr)
                found.add(NO_REPORT)
        return found


TESTERS = {
    "ours": Tester("**mcp-conform**", None, mcp_conform),
    "official": Tester("Official suite", packages.OFFICIAL, official, speaks_stdio=False),
    "tooltest": Tester("tooltest", packages.TOOLTEST, tooltest),
    "wallfacer": Tester("wallfacer", packages.WALLFACER, wallfacer),
    "mcp-fuzzer": Tester("mcp-fuzzer", packages.MCP_FUZZER, mcp_fuzzer),
    "halflist": Tester("halflist", packages.HALFLIST, halflist),
    "namesake": Tester("PyPI's unrelated mcp-conform", packages.NAMESAKE, namesake),
    "mcp-tester": Tester("mcp-tester", packages.MCP_TESTER, mcp_tester, speaks_stdio=False),
}
