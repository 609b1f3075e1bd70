"""Programs that only the tests need. Each is fetched once, and nothing is installed on the machine."""

import os
import shutil
from pathlib import Path
from typing import NamedTuple

from laneway.ops.stack import cache
from laneway.ops.stack.process import Command

# With lists and a cache of its own, apt needs no root. It fetches only the libraries that this machine lacks.
UNPACK = """
    mkdir -p "$1/apt/lists/partial" "$1/apt/archives/partial" && cd "$1"
    apt() { apt-get -q -o Debug::NoLocking=1 -o APT::Sandbox::User="$(id -un)" -o Dir::Cache="$PWD/apt" \\
        -o Dir::State::Lists="$PWD/apt/lists" "$@"; }
    apt update && apt install --download-only --no-install-recommends -y "$2"
    for package in apt/archives/*.deb; do dpkg-deb --extract "$package" .; done
    rm -r apt
"""


class Program(NamedTuple):
    path: Path
    env: dict


def debian(package, path):
    """The one on PATH, or else Debian's. `path` is where the package keeps it."""
    if found := shutil.which(Path(path).name):
        return Program(Path(found), dict(os.environ))
    assert shutil.which("apt-get"), f"install {package}, and put it on PATH"
    root = cache.fetch(
        package,
        UNPACK,
        f"{package} from the system's packages",
        lambda target: Command(["bash", "-ec", UNPACK, "unpack", target, package], cache.root()),
    )
    libraries = [*root.glob("usr/lib/*-linux-gnu"), *root.glob("usr/lib/*-linux-gnu/pulseaudio")]
    libraries += root.glob("lib/*-linux-gnu")
    return Program(root / path, os.environ | {"LD_LIBRARY_PATH": os.pathsep.join(map(str, libraries))})


def promtool():
    return debian("prometheus", "usr/bin/promtool").path
