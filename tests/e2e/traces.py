"""Makes recordings, and checks the stacks in them."""
import json
import os
import re
import signal
from collections import Counter
from contextlib import suppress
from functools import cached_property

from harness import RINGSIDE, finish, ringside, run, spawn, wait_until

TRACE = "ringside.trace"
# The C library's inner function has a name only where its debug file is found.
LIBC_START = r"__libc_start_main\w*;[^;]+"
MAIN = rf"_start;{LIBC_START};main"
THREAD = r"_*clone3?;start_thread"
GLIBC = tuple(int(part) for part in re.findall(r"\d+", os.confstr("CS_GNU_LIBC_VERSION")))
# The frames that follow a cancellation point, such as `read`, in a process with several threads.
CANCELLABLE = (";__syscall_cancel;__internal_syscall_cancel;__syscall_cancel_arch"
               if GLIBC >= (2, 41) else "")
INCOMPLETE = r"\[incomplete: [^;]+\]"
# Far fewer than any workload earns, so that a busy machine does not matter.
ENOUGH = 30


def user_part(sample):
    return [name for name in sample["stack"] if not name.endswith("_[k]")]


def describe(stacks):
    return "\n".join(f"{n} {stack[-600:]}" for stack, n in Counter(stacks).most_common(8))


class Trace:
    def __init__(self, path=TRACE):
        self.path = path

    @cached_property
    def info(self):
        return json.loads(ringside("info", "--json", self.path).stdout)

    @cached_property
    def records(self):
        return [json.loads(line) for line in ringside("dump", self.path).stdout.split("\n") if line]

    def of_type(self, name):
        return [record for record in self.records if record["type"] == name]

    @cached_property
    def samples(self):
        return self.of_type("sample")

    def within(self, function):
        return [sample for sample in self.samples if function in sample["stack"]]

    def paths_to(self, function):
        """For each sample in the function, the frames from the root to it, joined with `;`."""
        stacks = (sample["stack"] for sample in self.within(function))
        return [";".join(stack[:stack.index(function) + 1]) for stack in stacks]

    def expect(self, callers, function="crunch", at_least=ENOUGH, or_else=None, share=0.0):
        """
        Every sample in the function has exactly these callers, a regular expression. With
        `or_else`, `share` of them do, and all the others have those.
        """
        def lacking(pattern, paths):
            whole = re.compile(f"(?:{pattern});{re.escape(function)}")
            return [path for path in paths if not whole.fullmatch(path)]

        paths = self.paths_to(function)
        if len(paths) < at_least:
            seen = describe(";".join(user_part(sample)) for sample in self.samples)
            raise AssertionError(f"only {len(paths)} samples in {function}:\n{seen}")
        others = lacking(callers, paths)
        if wrong := lacking(or_else, others) if or_else else others:
            raise AssertionError(f"{len(wrong)} of {len(paths)} are wrong:\n{describe(wrong)}")
        if len(others) > (1 - share) * len(paths):
            raise AssertionError(f"{len(others)} of {len(paths)} fall short:\n{describe(others)}")

    def expect_work(self, *leaves):
        for leaf in leaves or ["crunch"]:
            self.expect(f"{MAIN};work", leaf)

    def check(self):
        """What holds for every trace that was closed."""
        info = self.info
        assert info["closed"] and not info["damaged"]
        assert self.records[0]["type"] == "start"
        assert info["taken"] == info["samples"] + info["lost"]
        assert info["samples"] == len(self.samples)
        assert info["lost"] == sum(record["count"] for record in self.of_type("lost"))
        assert info["lost"] == sum(cpu["ring_full"] + cpu["queue_full"] for cpu in info["cpus"])
        assert info["incomplete"] == sum(sample["incomplete"] for sample in self.samples)
        times = [record["time"] for record in self.records if "time" in record]
        assert all(earlier <= later for earlier, later in zip(times, times[1:]))
        for sample in self.samples:
            assert sample["pid"] and sample["tid"]
            assert sample["incomplete"] == "".join(sample["stack"][:1]).startswith("[incomplete: ")
        return self


def record(*arguments, prefix=(), **options):
    run(*prefix, RINGSIDE, "record", *arguments, **options)
    return Trace().check()


class Recorder:
    """A recording in the background. It is sampling by the time that the constructor returns."""

    def __init__(self, *arguments, **options):
        earlier = self._file()
        self.process = spawn(RINGSIDE, "record", *arguments, **options)
        # An earlier recording's trace would pass for this one's.
        wait_until(lambda: self.process.poll() is not None or self._file() not in (None, earlier),
                   "a new trace")
        self.wait_for('"reason":"start","end":true')

    @staticmethod
    def _file():
        with suppress(FileNotFoundError):
            return os.stat(TRACE).st_ino

    def has_written(self, text):
        assert self.process.poll() is None, self.process.stderr.read()
        return text in ringside("dump", status=None).stdout

    def wait_for(self, text):
        wait_until(lambda: self.has_written(text), f"{text} in the trace")

    def finish(self, status=0):
        finish(self.process, status)
        return Trace().check()

    def stop(self):
        self.process.send_signal(signal.SIGINT)
        return self.finish()
