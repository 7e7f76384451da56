"""Findings that come only while other work holds every core."""

import json
import os
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import cycle, islice, product

import ours
from page import measured, table
from process import scratch, started
from settings import Settings

CHECKS_PER_CORE = 2


def findings(settings: Settings, server: list[str], transport: str) -> set[str]:
    report = json.loads(ours.test(settings, server, "--format", "json", transport=transport).stdout)
    found = {f"`{finding['rule']}` on {finding['subject']}" for finding in report["findings"]}
    return found | ({"untested"} if report["verdict"] == "untested" else set())


def measure(settings: Settings) -> str:
    servers = settings.sdk_servers()
    plan = list(islice(cycle(product(servers, ours.TRANSPORTS)), settings.runs))
    runs = Counter(plan)
    idle = {(name, how): findings(settings, servers[name], how) for name, how in runs}
    extra: dict[tuple[str, str], Counter[str]] = {case: Counter() for case in runs}
    loops = len(os.sched_getaffinity(0))
    at_once = CHECKS_PER_CORE * loops
    with scratch() as folder, ExitStack() as busy, ThreadPoolExecutor(at_once) as pool:
        for _ in range(loops):
            busy.enter_context(started([sys.executable, "-c", "while True: pass"], folder))
        loaded = pool.map(lambda case: findings(settings, servers[case[0]], case[1]), plan)
        for case, found in zip(plan, loaded, strict=True):
            extra[case].update(found - idle[case])
    rows = [
        (*case, runs[case], ", ".join(f"{what} ({n})" for what, n in found.items()) or "none")
        for case, found in extra.items()
    ]
    header = ["Server", "Transport", "Runs", "Findings that the idle run lacks"]
    total = sum(found.total() for found in extra.values())
    summary = f"{total} such findings in {settings.runs} runs, {at_once} at a time"
    return table(header, rows) + measured(summary)
