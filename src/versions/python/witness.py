"""Notes where the server imports its SDK from. Each interpreter of the environment loads this."""

import os
import sys
from importlib.machinery import PathFinder


class Witness:
    def __init__(self, modules: "list[str]") -> None:
        self.modules = modules

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        spec = PathFinder.find_spec(name) if name in self.modules else None
        if spec:
            origin = spec.origin or next(iter(spec.submodule_search_locations or []), "")
            with open(os.path.join(sys.prefix, "imports.txt"), "a", encoding="utf-8") as log:
                log.write(origin + "\n")


def watch(modules: "list[str]") -> None:
    sys.meta_path.insert(0, Witness(modules))
