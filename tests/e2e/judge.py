"""
Judges every sample of a program built on workloads/judged.c against the stacks that it can have.
A stack may be marked as incomplete now and then. One that is counted as whole must be true.
"""
import re

from crowd import snapshot
from harness import RINGSIDE, cc, run, spawn, wait_until
from traces import ENOUGH, MAIN, THREAD, Trace, describe, user_part

NEARLY_ALL = 0.97
# The first samples are finished from copies, until the kernel has been given what it needs.
ONCE_THE_KERNEL_WALKS = 0.7
# Pairs of a mode and whether to take the harder variant of a workload. Both modes meet the harder.
VARIANTS = [("--unwind=auto", False), ("--unwind=auto", True), ("--unwind=user", True)]
PLACES = {"main": MAIN, "deep": f"{MAIN};deep", "thread": f"{THREAD};thread_main"}
# Any workload reads the clock anywhere, and calls through stubs. Neither is judged.
INCIDENTAL = re.compile(r";\w*clock_gettime[^;]*(;[^;]*(vdso|clock_gettime)[^;]*)*$|;[^;]+@plt$")


def calls(function, *callees):
    """The pattern of stacks that end in the function, or go on as one of the callees does."""
    return f"(?:{function})(?:;(?:{'|'.join(callees)}))?" if callees else f"(?:{function})"


def chain(function, *others):
    """The pattern of stacks that end in any of these functions, each of which calls the next."""
    return calls(function, chain(*others)) if others else calls(function)


def build(*arguments):
    # Lazy binding would put the loader's frames below any call.
    return cc("app", "judged.c", *arguments, "-Wl,-z,now")


class Stacks:
    """Those of the thread that works, while it does. `name` translates each frame."""

    def __init__(self, trace, output, name=str):
        tid, began, ended = map(int, output.split())
        self.events = [event for event in trace.samples
                       if event["tid"] == tid and began < event["time"] < ended]
        self.name = name

    def path_of(self, event):
        return INCIDENTAL.sub("", ";".join(map(self.name, user_part(event))))

    def expect(self, root, below, busy, share=NEARLY_ALL, at_least=ENOUGH, possible=None):
        """
        Each whole stack is `root`, which ends with the caller of work(), and then work() and one of
        `below`. `possible` is a further test of the frames from work() on. To show that the
        workload did what it should, a tenth of the stacks or more have a frame that matches `busy`.
        """
        truth = re.compile(f"(?:{root})(?:;({calls('work', below)}))?")

        def is_true(path):
            match = truth.fullmatch(path)
            return match and (not possible or not match[1] or possible(match[1].split(";")))

        paths = [self.path_of(event) for event in self.events]
        marked = [path for path in paths if path.startswith("[incomplete: ")]
        verdicts = {path: is_true(path) for path in set(paths) - set(marked)}
        wrong = [path for path in paths if not verdicts.get(path, True)]
        assert len(paths) >= at_least, f"only {len(paths)} samples"
        assert not wrong, f"{len(wrong)} of {len(paths)} are whole and wrong:\n{describe(wrong)}"
        assert len(marked) <= (1 - share) * len(paths), (
            f"{len(marked)} of {len(paths)} are marked:\n{describe(marked)}")
        inside = [path for path in paths if re.search(f";(?:{busy})(;|$)", path)]
        assert len(inside) >= len(paths) / 10, f"too few are in {busy}:\n{describe(paths)}"


def sampled(app, *options, place="main", ms=200, name=str, **process):
    output = run(RINGSIDE, "record", *options, "--", app, place, ms, **process).stdout
    return Stacks(Trace().check(), output, name)


def expect_naps(app, unwind, pattern, name=str):
    """The program's second thread sleeps 20 times, with this stack."""
    output = run(RINGSIDE, "record", "--off-cpu", unwind, "--", app, "thread", 200).stdout
    trace = Trace().check()
    stacks = Stacks(trace, output, name)
    tid = int(output.split()[0])
    naps = [stacks.path_of(wait) for wait in trace.of_type("wait")
            if wait["tid"] == tid and wait["blocked"] and "hrtimer_nanosleep_[k]" in wait["stack"]]
    assert len(naps) >= 15 and all(re.fullmatch(pattern, nap) for nap in naps), describe(naps)


def snapshot_of_sleepers(app, name=str):
    """The stacks of the main thread, which waits for the second, and of that, as it sleeps."""
    def both_asleep():
        threads = sorted(snapshot(process.pid)["threads"], key=lambda it: it["tid"] != process.pid)
        waits = " ".join(str(thread["syscall"]) for thread in threads)
        return re.fullmatch(r"futex \w*nanosleep", waits) and threads

    process = spawn(app, "thread", 1_000_000)
    return [";".join(map(name, user_part(thread)))
            for thread in wait_until(both_asleep, "both threads to sleep")]
