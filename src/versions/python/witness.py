"""Notes where the server imports its SDK from. Each interpreter of the environment loads this."""

import sys
from importlib.machinery import PathFinder
from pathlib import Path


class Witness:
    def __init__(self, modules: "list[str]") -> None:
        self.modules = modules

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        spec = PathFinder.find_spec(name) if name in self.modules else None
        if spec:
            origin = spec.origin or next(iter(spec.submodule_search_locations or []), "")
            with Path(sys.prefix, "imports.txt").open("a", encoding="utf-8") as log:
                log.write(origin + "\n")


def watch(modules: "list[str]") -> None:
    sys.meta_path.insert(0, Witness(modules))
