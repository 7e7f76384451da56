"""Starts mcp-conform under the wheel's name, which is the command that uvx and pipx look for."""

import os
import signal
import subprocess
import sys
from importlib.metadata import files


def main() -> None:
    installed = files("mcp-conform-cli") or []
    program = next(str(file.locate()) for file in installed if file.stem == "mcp-conform")
    argv = [os.path.normpath(program), *sys.argv[1:]]
    if sys.platform == "win32":
        # Windows cannot replace a process. Its console tells the program of Ctrl-C directly.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGBREAK, signal.SIG_IGN)
        sys.exit(subprocess.call(argv))
    os.execv(argv[0], argv)
