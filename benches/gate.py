"""Lets many runs overlap while they wait, without letting them starve each other."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Lock

CORES = len(os.sched_getaffinity(0))


def has_an_idle_core() -> bool:
    """In each of several looks. The count of running tasks includes the one that looks."""
    for _ in range(5):
        time.sleep(0.05)
        running = Path("/proc/loadavg").read_text().split()[3].partition("/")[0]
        if int(running) > CORES:
            return False
    return True


class Gate:
    """Admits one run for each core, and more only while a core is idle."""

    def __init__(self) -> None:
        self.door = Lock()
        self.inside: list[None] = []

    @contextmanager
    def entered(self) -> Iterator[None]:
        with self.door:
            while len(self.inside) >= CORES and not has_an_idle_core():
                pass
            self.inside.append(None)
        try:
            yield
        finally:
            self.inside.pop()
