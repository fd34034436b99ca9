"""Builds workloads and runs processes, in the current folder. No process outlives its test."""
import contextlib
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent
BUILD = HERE.parent.parent / "build"
WORKLOADS = HERE / "workloads"
RINGSIDE = os.path.abspath(os.environ.get("RINGSIDE", BUILD / "ringside"))
# Only a hang should ever reach this.
PATIENCE = 90
# Distributions differ in their defaults, so each one that matters is spelled out.
CFLAGS = ["-O2", "-Wall", "-Wextra", "-Werror", "-D_GNU_SOURCE", "-pthread", "-fomit-frame-pointer",
          "-fno-optimize-sibling-calls", "-fno-reorder-blocks-and-partition",
          "-fno-stack-clash-protection", "-fcf-protection=none"]
# LeakSanitizer does not work in a process that is traced.
STRACE = ["strace", "--env=LSAN_OPTIONS=detect_leaks=0"]

_started: list[subprocess.Popen] = []


def need(*programs):
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"{program} is not installed")


def spawn(*command, **options):
    """Starts a process in a session of its own, with pipes for all three streams by default."""
    need(*([] if "/" in str(command[0]) else [command[0]]))
    defaults = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    process = subprocess.Popen([str(word) for word in command], start_new_session=True,
                               **{**defaults, "errors": "replace", **options})
    _started.append(process)
    return process


def end_processes():
    while _started:
        with _started.pop() as process:
            # Once it is reaped, its id may be another's.
            if process.returncode is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)


def finish(process, status=0, timeout=PATIENCE):
    """Waits for the process, and checks its exit status unless that is None."""
    out, err = process.communicate(timeout=timeout)
    assert status in (None, process.returncode), f"{process.args}: {process.returncode}\n{err}"
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


def need_real_allocator():
    if "libasan" in run("ldd", RINGSIDE).stdout:
        pytest.skip("the sanitizer has its own allocator")


def run(*command, status=0, **options):
    return finish(spawn(*command, **options), status)


def ringside(*arguments, **options):
    return run(RINGSIDE, *arguments, **options)


def wait_until(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return result


def state_of(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]


@contextlib.contextmanager
def stopped(pid):
    """Stops a process that the test started, for the length of a `with` block."""
    os.kill(pid, signal.SIGSTOP)
    wait_until(lambda: state_of(pid) == "T", "the process to stop")
    yield
    os.kill(pid, signal.SIGCONT)


def children_of(pid):
    """Those of its main thread."""
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def only_child(pid):
    [child] = children_of(pid)
    return child


def after_mounting(script):
    """A prefix that runs a command in a private mount namespace, which the script sets up."""
    return ["unshare", "--mount", "--propagation=private", "sh", "-ec", f'{script}; exec "$@"', "-"]


def cc(output, *arguments):
    """Compiles; the names of files in workloads/ stand for those files."""
    words = [WORKLOADS / word if word.endswith((".c", ".cc", ".S")) else word for word in arguments]
    compiler = "g++" if any(word.endswith(".cc") for word in arguments) else "gcc"
    run(compiler, *CFLAGS, *words, "-o", output)
    return f"./{output}"


def program(*flags, output="app", leaf="crunch", main="main.c"):
    """Builds the usual workload: main calls work, which calls the leaf."""
    return cc(output, main, "work.c", f"-DLEAF={leaf}", *flags)


def library(output, *flags, leaf="crunch"):
    return cc(output, "work.c", "-shared", "-fPIC", f"-DLEAF={leaf}", *flags)


class Worker:
    """A running workloads/main.c, which burns CPU time when it is told to."""

    def __init__(self, *command):
        self.process = spawn(*command)
        self.pid = self.process.pid
        self.burn(0)

    def begin(self, ms):
        print(ms, file=self.process.stdin, flush=True)

    def wait(self):
        assert self.process.stdout.readline() == "done\n"

    def burn(self, ms):
        self.begin(ms)
        self.wait()
