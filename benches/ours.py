"""Runs mcp-conform on a server."""

from collections.abc import Sequence

from process import Outcome, run, scratch, served
from settings import Settings

TRANSPORTS = ("stdio", "http")
# It passed or failed; 2 would mean that nothing was tested.
TESTED = (0, 1)


def test(
    settings: Settings,
    server: Sequence[str],
    *options: str,
    transport: str = "stdio",
    limit: float = 600,
    sample_every: float | None = None,
) -> Outcome:
    """Over HTTP, the server's launch is not part of the time."""
    argv = [settings.ours, *options]
    with scratch() as folder:
        if transport == "stdio":
            return run([*argv, "--", *server], folder, limit, sample_every)
        with served(server, folder) as url:
            return run([*argv, "--url", url], folder, limit, sample_every)
