"""Prints what an environment holds, and which modules belong to the distribution that is named."""

import json
import sys
import sysconfig
from importlib import metadata

name = sys.argv[1]
sources = [file for file in metadata.files(name) or [] if file.suffix == ".py"]
modules = {file.parts[0].split(".")[0] for file in sources} | {name.lower().replace("-", "_")}
inventory = {
    "version": metadata.version(name),
    "modules": sorted(module for module in modules if module.isidentifier()),
    "distributions": [each.metadata["Name"] for each in metadata.distributions()],
    "library": sysconfig.get_path("purelib"),
}
print(json.dumps(inventory))
