"""Go's workload."""
import functools
import os

from harness import BUILD, WORKLOADS, finish, spawn
from runtimes import BUILT, SOURCES, Language, conda, new_folder

STRIPPED = "-ldflags=-s -w"
VERSIONS = [*(f"go-1.{minor}" for minor in (18, 20, 21, 22, 23, 24, 25)), "go"]


def build(package, sources, flags, cgo, arm64):
    """Returns the folder of the program, which is named after its first source."""
    tool = conda(package) / "bin/go" if package else "go"
    folder = new_folder(*sources)
    (folder / "go.mod").write_text(f"module {sources[0].stem}\ngo 1.18\n")
    cross = {"GOARCH": "arm64", "CC": "aarch64-linux-gnu-gcc"} if arm64 else {}
    # The first build compiles Go's library too.
    finish(spawn(tool, "build", *flags, cwd=folder,
                 env={**go_variables(), **cross, "CGO_ENABLED": str(int(cgo))}), timeout=600)
    return folder


@functools.cache
def goroutines(package=None, *flags, arm64=False):
    is_external = any("linkmode=external" in flag for flag in flags)
    folder = build(package, [SOURCES / "goroutines.go"], flags, is_external, arm64)
    return Language(["./goroutines"], folder, "", "", "")


@functools.cache
def go(package=None, *flags, cgo=True, arm64=False):
    c_side = [SOURCES / "cgo.go", WORKLOADS / "go_calls.c", WORKLOADS / "workload.h"]
    folder = build(package, [SOURCES / "chain.go", *(c_side if cgo else [])], flags, cgo, arm64)
    return Language(["./chain"], folder, r"runtime\.goexit;main\.main\.\w+;main\.outer",
                    r"main\.work;main\.crunch", r"main\.nap;syscall\.Nanosleep")


def go_variables():
    return {**os.environ, "CC": "gcc", "GOCACHE": str(BUILD / "go-cache"),
            "GOFLAGS": "-buildvcs=false",
            "GOTOOLCHAIN": "local", "GOPROXY": "off", "GOPATH": str(BUILT)}


FRAME_TYPE = "go"
DEBIAN = {"go": functools.partial(go, None, STRIPPED)}
OTHERS = {"conda-go": functools.partial(go, "go", STRIPPED)}
