"""Ringside with its BPF objects built by other releases of clang."""
import re
from pathlib import Path

import pytest

from harness import BUILD, finish, run, spawn
from locks import building

BUILD_LIMIT = 900
NAMES = ["oldest", "19", "newest"]
FLOOR = 14
# `scripts/test kernels` fetches conda-forge's newest.
NEWEST = BUILD / "runtimes/clang/bin/clang"


def find(name):
    """The oldest is that of the machine's own release: 14 on Debian 12, and 17 on Debian 13."""
    installed = {int(path.name[6:]): path for path in Path("/usr/bin").glob("clang-[1-9][0-9]")}
    if name == "oldest":
        name = min((major for major in installed if major >= FLOOR), default=FLOOR)
    compiler = NEWEST if name == "newest" else installed.get(int(name))
    if not compiler or not compiler.exists():
        pytest.skip(f"the clang '{name}' is not installed")
    return compiler


def version(compiler):
    return re.search(r"clang version ([\d.]+)", run(compiler, "--version").stdout)[1]


def build(name, home="build", *settings):
    """Returns the program. `home` and `settings` are those of the build that it takes after."""
    compiler = find(name)
    folder = f"{home}/compilers/{version(compiler)}"
    make = ["make", "-C", BUILD.parent, *settings]
    with building(BUILD.parent / home / "compilers"):
        finish(spawn(*make, f"BUILD={folder}", f"CLANG={compiler}",
                     f"{folder}/user/kernel/object.o"), timeout=BUILD_LIMIT)
        finish(spawn(*make, f"{folder}/ringside"), timeout=BUILD_LIMIT)
    return BUILD.parent / folder / "ringside"
