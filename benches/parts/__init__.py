"""One module for each table."""

from collections.abc import Callable
from dataclasses import dataclass

import packages
from settings import Settings

from parts import check, commands, faults, fuzz, load, memory, sandbox, scale, sdk_fuzz


@dataclass(frozen=True)
class Part:
    measure: Callable[[Settings], str]
    install: Callable[[Settings], None] = lambda _: None
    is_default: bool = True


PARTS = {
    "fuzz": Part(fuzz.measure, fuzz.install),
    "sdk-fuzz": Part(sdk_fuzz.measure),
    "check": Part(check.measure),
    "sandbox": Part(sandbox.measure),
    "commands": Part(commands.measure, packages.install_official),
    "scale": Part(scale.measure),
    "memory": Part(memory.measure, is_default=False),
    "load": Part(load.measure, is_default=False),
    "faults": Part(faults.measure, faults.install, is_default=False),
}
