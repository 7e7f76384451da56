"""Prints this interpreter's version, and the distributions that it did not get from an index."""

import json
import platform
from importlib import metadata

origins = {
    each.metadata["Name"]: json.loads(origin)
    for each in metadata.distributions()
    # conda records the folder in which a package was once built.
    if (origin := each.read_text("direct_url.json"))
    and (each.read_text("INSTALLER") or "").strip() != "conda"
}
print(json.dumps({"version": platform.python_version(), "origins": origins}))
