"""Go's workload."""
import functools
import os

from harness import BUILD, WORKLOADS, finish, spawn
from runtimes import BUILT, SOURCES, Language, conda, new_folder

STRIPPED = "-ldflags=-s -w"


@functools.cache
def go(package=None, *flags, cgo=True, arm64=False):
    tool = conda(package) / "bin/go" if package else "go"
    c_side = [SOURCES / "cgo.go", WORKLOADS / "go_calls.c", WORKLOADS / "workload.h"]
    folder = new_folder(SOURCES / "chain.go", *(c_side if cgo else []))
    (folder / "go.mod").write_text("module chain\n")
    cross = {"GOARCH": "arm64", "CC": "aarch64-linux-gnu-gcc"} if arm64 else {}
    # The first build compiles Go's library too.
    finish(spawn(tool, "build", *flags, cwd=folder,
                 env={**go_variables(), **cross, "CGO_ENABLED": str(int(cgo))}), timeout=600)
    return Language(["./chain"], folder, r"runtime\.goexit;main\.main\.\w+;main\.outer",
                    r"main\.work;main\.crunch", r"main\.nap;syscall\.Nanosleep")


def go_variables():
    return {**os.environ, "CC": "gcc", "GOCACHE": str(BUILD / "go-cache"),
            "GOFLAGS": "-buildvcs=false",
            "GOTOOLCHAIN": "local", "GOPROXY": "off", "GOPATH": str(BUILT)}


FRAME_TYPE = "go"
DEBIAN = {"go": functools.partial(go, None, STRIPPED)}
OTHERS = {"conda-go": functools.partial(go, "go", STRIPPED)}
