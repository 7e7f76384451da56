"""Markdown tables, and their places in the page."""

import os
import platform
from collections.abc import Iterable, Sequence

from settings import ROOT

PAGE = ROOT / "docs/benchmarks.md"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---", *["---:"] * (len(header) - 1)], *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def times(ratio: float) -> str:
    return f"{ratio:.2f}×" if ratio < 10 else f"{ratio:,.1f}×"


def measured(how: str) -> str:
    """The line under a timing table."""
    how = how.replace(" 1 runs", " 1 run")
    cores = len(os.sched_getaffinity(0))
    return f"\n\n{how}, on {cores} {platform.machine()} cores."


def replace(part: str, tables: str) -> None:
    opening, closing = f"<!-- {part} -->\n", f"<!-- /{part} -->\n"
    before, rest = PAGE.read_text().split(opening)
    _, after = rest.split(closing)
    PAGE.write_text(f"{before}{opening}\n{tables}\n\n{closing}{after}")
