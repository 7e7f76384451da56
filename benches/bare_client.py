"""A stdio client that judges nothing: the floor under any tester."""

import json
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from subprocess import PIPE
from typing import IO

from process import scratch, started

Pipes = tuple[IO[bytes], IO[bytes]]

IN_FLIGHT = 256
CALL = (
    b'{"jsonrpc":"2.0","id":%d,"method":"tools/call",'
    b'"params":{"name":"add","arguments":{"a":1,"b":2}}}\n'
)
INITIALIZE = (
    b'{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2025-11-25",'
    b'"capabilities":{},"clientInfo":{"name":"bare","version":"1"}}}\n'
)
INITIALIZED = b'{"jsonrpc":"2.0","method":"notifications/initialized"}\n'


def ask(pipes: Pipes, request: bytes) -> None:
    pipes[0].write(request)
    reply = json.loads(pipes[1].readline())
    if "result" not in reply or reply["result"].get("isError"):
        raise RuntimeError(f"the server refused {request!r}: {reply}")


@contextmanager
def launched(server: Sequence[str]) -> Iterator[Pipes]:
    with scratch() as folder, started(server, folder, stdin=PIPE, stdout=PIPE) as child:
        assert child.stdin and child.stdout
        ask((child.stdin, child.stdout), INITIALIZE)
        yield child.stdin, child.stdout


def launch_seconds(server: Sequence[str]) -> float:
    """From the start of the process to its first reply."""
    start = time.perf_counter()
    with launched(server):
        return time.perf_counter() - start


def calls_per_second(server: Sequence[str], instances: int, seconds: float) -> float:
    with ExitStack() as stack, ThreadPoolExecutor(instances) as pool:
        sessions = [stack.enter_context(launched(server)) for _ in range(instances)]
        for pipes in sessions:
            ask(pipes, INITIALIZED + CALL % 1)
        return sum(pool.map(lambda pipes: pipeline(pipes, seconds), sessions))


def pipeline(pipes: Pipes, seconds: float) -> float:
    sent = answered = 0
    start = time.perf_counter()
    while (is_sending := time.perf_counter() - start < seconds) or answered < sent:
        if is_sending:
            ids = range(sent + 2, answered + IN_FLIGHT + 2)
            pipes[0].write(CALL * len(ids) % tuple(ids))
            sent += len(ids)
        # Lets replies gather: a wake-up for each would take a core from the server.
        time.sleep(0.001)
        replies = pipes[1].read(1 << 16)
        if not replies:
            raise RuntimeError("the server ended under pipelined calls")
        answered += replies.count(b"\n")
    return answered / (time.perf_counter() - start)
