"""Runs a program in a scratch folder, and measures that process alone."""

import os
import re
import signal
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

Stream = int | IO[bytes]


@dataclass(frozen=True)
class Memory:
    """In MiB."""

    resident: float
    peak: float


@dataclass(frozen=True)
class Outcome:
    status: int
    stdout: bytes
    stderr: bytes
    seconds: float
    own_cpu_seconds: float
    children_cpu_seconds: float
    memory: list[Memory]

    def expect(self, *statuses: int) -> "Outcome":
        """A run that broke down must not pass for a quick one."""
        if self.status not in statuses:
            output = (self.stdout[-1000:] + self.stderr[-1000:]).decode(errors="replace")
            raise RuntimeError(f"exit status {self.status}:\n{output}")
        return self


class NotServing(Exception):
    """The server ended before it opened its port."""


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="mcp-bench-", ignore_cleanup_errors=True) as name:
        yield Path(name)


@contextmanager
def started(
    argv: Sequence[str],
    folder: Path,
    stdin: Stream = subprocess.DEVNULL,
    stdout: Stream = subprocess.DEVNULL,
    stderr: Stream = subprocess.DEVNULL,
) -> Iterator["subprocess.Popen[bytes]"]:
    """The process sees none of the caller's settings, and ends with the block."""
    env = {"PATH": os.environ["PATH"], "HOME": str(folder), "TMPDIR": str(folder)}
    env |= {"LANG": "C.UTF-8", "FASTMCP_CHECK_FOR_UPDATES": "off"}
    with subprocess.Popen(
        argv,
        0,
        stdin=stdin,
        stdout=stdout,
        stderr=stderr,
        cwd=folder,
        env=env,
        start_new_session=True,
    ) as child:
        try:
            yield child
        finally:
            kill_group(child.pid)


def kill_group(leader: int) -> None:
    with suppress(ProcessLookupError):
        os.killpg(leader, signal.SIGKILL)


def run(
    argv: Sequence[str], folder: Path, limit: float = 600, sample_every: float | None = None
) -> Outcome:
    """Kills the program after `limit` seconds. Reads its memory every `sample_every` seconds."""
    memory: list[Memory] = []
    ended = threading.Event()

    def watch(pid: int) -> None:
        while not ended.wait(sample_every or limit):
            if time.perf_counter() - start >= limit:
                return kill_group(pid)
            memory.extend(memory_of(pid))

    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        start = time.perf_counter()
        with started(argv, folder, stdout=stdout, stderr=stderr) as child:
            watcher = threading.Thread(target=watch, args=[child.pid], daemon=True)
            watcher.start()
            # Not yet reaped, so its own times can be read apart from its children's.
            os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
            seconds, cpu = time.perf_counter() - start, cpu_seconds(child.pid)
            ended.set()
            watcher.join()
        stdout.seek(0)
        stderr.seek(0)
        return Outcome(child.returncode, stdout.read(), stderr.read(), seconds, *cpu, memory)


def cpu_seconds(pid: int) -> tuple[float, float]:
    """User and system time: its own, and that of the children that it has waited for."""
    after_name = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    times = [int(ticks) / os.sysconf("SC_CLK_TCK") for ticks in after_name[11:15]]
    return sum(times[:2]), sum(times[2:])


def memory_of(pid: int) -> list[Memory]:
    """Empty once the process has ended."""
    status = Path(f"/proc/{pid}/status").read_text()
    found = re.findall(r"VmHWM:\s*(\d+) kB\nVmRSS:\s*(\d+) kB", status)
    return [Memory(int(resident) / 1024, int(peak) / 1024) for peak, resident in found]


# Below the range from which the kernel gives ports to clients.
PORTS = iter(range(10_000, 32_000))


@contextmanager
def served(argv: Sequence[str], folder: Path) -> Iterator[str]:
    """Starts a server with `--http PORT`, and gives its URL."""
    port = next(PORTS)
    with started([*argv, "--http", str(port)], folder) as server:
        while not is_open(port):
            if server.poll() is not None:
                raise NotServing(argv)
            time.sleep(0.02)
        yield f"http://127.0.0.1:{port}/mcp"


def is_open(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
