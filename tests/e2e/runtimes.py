"""Builds and starts the programs of workloads/runtimes/, one for each language."""
import functools
import json
import os
import re
import shutil
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from harness import BUILD, WORKLOADS, finish, need, only_child, run, spawn
from traces import Recorder, describe, user_part

SOURCES = WORKLOADS / "runtimes"
NODE_FLAGS = ["--perf-basic-prof-only-functions", "--interpreted-frames-native-stack"]
JAVA_FLAGS = ["-XX:+PreserveFramePointer"]
# Interpreted and inlined methods have no frames of their own.
JAVA_KEEP_FRAMES = ["-Xcomp", "-XX:CompileCommand=quiet", "-XX:CompileCommand=compileonly,Chain::*",
                    "-XX:CompileCommand=dontinline,Chain::*"]
NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]

_built = tempfile.TemporaryDirectory(prefix="ringside-runtimes-")


@dataclass
class Language:
    """`command` runs in a copy of `files`. With a `home`, its first word is inside that."""
    command: list
    files: Path
    outer: str
    work: str
    nap: str
    home: Path | None = None
    variables: dict = field(default_factory=dict)


def conda(name):
    home = BUILD / "runtimes" / name
    if not home.exists():
        pytest.skip(f"{home} is missing; `scripts/test runtimes` makes it with micromamba")
    return home.resolve()


def new_folder(*sources):
    folder = Path(tempfile.mkdtemp(dir=_built.name))
    for source in sources:
        shutil.copy(source, folder)
    return folder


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
            "GOTOOLCHAIN": "local", "GOPROXY": "off", "GOPATH": _built.name}


@functools.cache
def python(package=None):
    return Language(["bin/python" if package else "/usr/bin/python3", "-S", "chain.py"],
                    new_folder(SOURCES / "chain.py"),
                    r"_start;.*;_PyEval_EvalFrameDefault[^;]*;"
                    r"<module>_\[j\];main_\[j\];outer_\[j\]",
                    r"Shop\.work_\[j\];crunch_\[j\]", r"Shop\.nap_\[j\];.*clock_nanosleep",
                    package and conda(package))


@functools.cache
def node(package=None, flags=tuple(NODE_FLAGS)):
    def frame(name):
        return rf"{name} [^;]*chain\.js:[\d:]+_\[j\]"

    return Language(["bin/node" if package else "node", *flags, "--no-turbo-inlining", "chain.js"],
                    new_folder(SOURCES / "chain.js"), f".*;node::Start;.*;{frame('outer')}",
                    f"{frame('work')};{frame('crunch')}", frame("nap"), package and conda(package))


@functools.cache
def java_classes():
    folder = new_folder()
    run("javac", "--release", "17", "-d", folder, SOURCES / "Chain.java", SOURCES / "Churn.java")
    return folder


def java(package=None, flags=JAVA_FLAGS):
    return Language(["bin/java" if package else "java", *flags, *JAVA_KEEP_FRAMES, "Chain"],
                    java_classes(),
                    r"_*clone3?;.*;void Chain\.main\([^;]*;void Chain\.outer\([^;]*",
                    r"void Chain\.work\(\)_\[j\];void Chain\.crunch\(int\)_\[j\]",
                    r"void Chain\.nap\(\)_\[j\];.*JVM_Sleep\w*",
                    package and conda(package) / "lib/jvm")


DOTNET_VARIABLES = {"DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1"}


@functools.cache
def dotnet_assembly(name="Chain"):
    """Built against the oldest runtime, and run on whichever is at hand."""
    folder = new_folder()
    sdk = conda("dotnet-10") / "lib/dotnet"
    libraries = next(conda("dotnet-8").glob("lib/dotnet/shared/Microsoft.NETCore.App/*"))
    needed = "Private.CoreLib Runtime Console Diagnostics.Process ComponentModel.Primitives"
    run(sdk / "dotnet", next(sdk.glob("sdk/*/Roslyn/bincore/csc.dll")), "-nologo", "-optimize",
        f"-out:{folder}/{name}.dll",
        *(f"-r:{libraries}/System.{part}.dll" for part in needed.split()),
        SOURCES / f"{name}.cs", env={**os.environ, **DOTNET_VARIABLES})
    (folder / f"{name}.runtimeconfig.json").write_text(json.dumps({"runtimeOptions": {
        "framework": {"name": "Microsoft.NETCore.App",
                      "version": "8.0.0"}, "rollForward": "Major"}}))
    return folder


def dotnet(package="dotnet-10", name="Chain", **variables):
    return Language(["lib/dotnet/dotnet", f"{name}.dll"], dotnet_assembly(name),
                    r"[^[].*;coreclr_execute_assembly;.*;Chain\.Main_\[j\];Chain\.Outer_\[j\]",
                    r"Chain\.Work_\[j\];Chain\.Thin_\[j\];Chain\.Crunch_\[j\]",
                    r"Chain\.Nap_\[j\];(.*;)?System\.Threading\.Thread\.Sleep\w*_\[j\]",
                    conda(package),
                    {**DOTNET_VARIABLES, **variables})


def command_of(language, *arguments, confined=False):
    """
    Its /tmp is a folder of the test's, so that nothing is left behind. Confined, it also has its
    own PIDs, and is not root.
    """
    shutil.copytree(language.files, "app", dirs_exist_ok=True)
    os.chmod("app", 0o777)
    os.makedirs("tmp", exist_ok=True)
    os.chmod("tmp", 0o1777)
    program, *rest = language.command
    if language.home:
        program = f"/srv/{program}"
    elif "/" not in program:
        need(program)
    script = (f"mount --bind {language.home or '/srv'} /srv; mount --bind app /mnt; "
              'mount --bind tmp /tmp; cd /mnt; exec "$@"')
    return ["unshare", "--mount", "--propagation=private",
            *(["--pid", "--fork", "--kill-child", "--mount-proc"] if confined else []),
            "sh", "-ec", script, "-", "env", *(f"{k}={v}" for k, v in language.variables.items()),
            *(NOBODY if confined else []), program, *rest, *arguments]


class Service:
    """A running program, which does its work when it is told to."""

    def __init__(self, language, mode, ms=0, *more, confined=False):
        self.process = spawn(*command_of(language, mode, ms, *more, confined=confined))
        self.pid = self.process.pid
        self.expect("ready")
        if confined:
            self.pid = only_child(self.pid)

    def expect(self, word):
        line = self.process.stdout.readline()
        assert line == f"{word}\n", line or self.process.stderr.read()

    def go(self, until="done"):
        print(file=self.process.stdin, flush=True)
        self.expect(until)
        return self

    def record(self, *options):
        """Returns the trace. What the recorder printed is then in `warnings`."""
        with open("warnings", "w+") as messages:
            recorder = Recorder("-q", "-p", self.pid, *options, stderr=messages)
            self.go()
            trace = recorder.stop()
        self.warnings = Path("warnings").read_text()
        return trace


def stacks_of(samples):
    return [";".join(user_part(sample)) for sample in samples]


def busiest_thread(trace):
    tids = [sample["tid"] for sample in trace.samples]
    tid = max(set(tids), key=tids.count)
    return stacks_of(sample for sample in trace.samples if sample["tid"] == tid)


def expect_share(stacks, pattern, share=0.98, at_least=100):
    """This share of the stacks start with these frames."""
    start = re.compile(f"(?:{pattern})(;|$)")
    others = [stack for stack in stacks if not start.match(stack)]
    assert len(stacks) >= at_least and len(others) <= (1 - share) * len(stacks), (
        f"{len(others)} of {len(stacks)} differ:\n{describe(others)}")
