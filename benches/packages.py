"""Everything that is built or installed before the network is taken away."""

import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from settings import RELEASE, ROOT, SDKS, Settings


@dataclass(frozen=True)
class Package:
    folder: str
    registry: str
    name: str
    version: str
    extras: tuple[str, ...] = ()

    def home(self, settings: Settings) -> Path:
        return settings.peers / self.folder

    def program(self, settings: Settings, name: str) -> str:
        programs = "node_modules/.bin" if self.registry == "npm" else "bin"
        return str(self.home(settings) / programs / name)

    def install(self, settings: Settings) -> None:
        home = self.home(settings)
        stamp = home / ".installed"
        if stamp.exists() and stamp.read_text() == repr(self):
            return
        print(f"installing {self.name} {self.version}", file=sys.stderr)
        pinned = f"{self.name}@{self.version}"
        if self.registry == "crates":
            call("cargo", "install", "--locked", "--root", home, pinned, *self.extras)
        elif self.registry == "npm":
            quietly = ("--loglevel=error", "--no-audit", "--no-fund", "--ignore-scripts")
            call("npm", "install", "--prefix", home, *quietly, pinned, *self.extras)
        else:
            uv, pinned = settings.sdks / "uv/bin/uv", f"{self.name}=={self.version}"
            call(uv, "venv", "-q", "--allow-existing", "--python", sys.executable, home)
            # Or the first launch would compile it, and might miss a tester's time-out.
            compiled = ("-q", "--compile-bytecode")
            call(uv, "pip", "install", *compiled, "--python", home, pinned, *self.extras)
        stamp.write_text(repr(self))


WALLFACER = Package("wallfacer", "crates", "mcp-wallfacer", "0.8.1")
TOOLTEST = Package("tooltest", "crates", "tooltest", "0.4.2")
# Only its findings count, so it needs no optimised build.
MCP_TESTER = Package("mcp-tester", "crates", "mcp-tester", "0.8.0", ("--debug",))
MCP_FUZZER = Package("mcp-fuzzer", "pypi", "mcp-fuzzer", "0.7.0")
HALFLIST = Package("halflist", "pypi", "mcp-halflist", "1.0.0", ("mcp<2",))
NAMESAKE = Package("pypi-mcp-conform", "pypi", "mcp-conform", "0.1.0")
OFFICIAL = Package("official", "npm", "@modelcontextprotocol/conformance", "0.2.0-alpha.12")


def call(*argv: str | Path) -> None:
    subprocess.run(argv, cwd=ROOT, stdout=sys.stderr, check=True)


def build_ours(settings: Settings) -> None:
    if settings.binaries == RELEASE:
        call("cargo", "build", "--release", "--locked", "--workspace", "--bins")


def install_sdks(settings: Settings) -> None:
    # A filled folder may serve another checkout, whose paths its list holds.
    if settings.sdks == SDKS or not (settings.sdks / "servers.json").exists():
        call(ROOT / "fixtures/sdk/install", "--release", settings.sdks)


def node22(settings: Settings) -> str:
    """The Node that runs the official suite."""
    kept = settings.peers / "node22/bin/node"
    return str(kept) if kept.exists() else "node"


def install_official(settings: Settings) -> None:
    OFFICIAL.install(settings)
    version = subprocess.check_output([node22(settings), "--version"], text=True)
    if int(version[1:].partition(".")[0]) >= 22:
        return
    if not shutil.which("micromamba"):
        sys.exit("the official suite needs Node 22: put it, or micromamba, on PATH")
    home = settings.peers / "node22"
    call("micromamba", "create", "-q", "-y", "-p", home, "-c", "conda-forge", "nodejs=22")
