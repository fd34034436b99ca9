"""
Starts the programs of workloads/runtimes/. Each module of languages/ builds one, and has:

- FRAME_TYPE, the language of its frames in a trace;
- DEBIAN and OTHERS, which map a version's name to a function that returns its Language.

NAME.conda beside it lists what `scripts/test runtimes` installs:
each line has a folder and a package.

A program takes MODE and MILLISECONDS. It prints "ready", reads a line, runs, prints "done" and
reads another. Its modes are `work`; `nap`, which prints "napping" and never ends; and `deep`, which
works beneath as many more of its own frames as its third argument says.
"""
import os
import re
import shutil
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from harness import BUILD, WORKLOADS, cc, finish, need, only_child, spawn, wait_until
from traces import Recorder, describe, user_part

SOURCES = WORKLOADS / "runtimes"
NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]

_built = tempfile.TemporaryDirectory(prefix="ringside-runtimes-")
BUILT = Path(_built.name)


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
        pytest.skip(f"{home} is missing; `scripts/test runtimes` makes it with micromamba or npm")
    return home.resolve()


def new_folder(*sources):
    folder = Path(tempfile.mkdtemp(dir=BUILT))
    for source in sources:
        shutil.copy(source, folder)
    return folder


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

    def __init__(self, language, mode, ms=0, *more, confined=False, prefix=()):
        self.process = spawn(*prefix, *command_of(language, mode, ms, *more, confined=confined))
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


def record_each_instruction(pid, *options):
    """Steps through the main thread, until that has used half a second of CPU time."""
    def cpu_time():
        return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0])

    stepper = spawn(cc("steps", "steps.c"), pid)
    assert stepper.stdout.readline() == "stepping\n"
    # On two CPUs, each step would wait for both.
    for each in pid, stepper.pid:
        os.sched_setaffinity(each, {min(os.sched_getaffinity(0))})
    recorder = Recorder("-q", "-p", pid, "-F", 4999, *options)
    end = cpu_time() + 0.5e9
    wait_until(lambda: cpu_time() > end, "the steps")
    trace = recorder.stop()
    finish(stepper)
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
