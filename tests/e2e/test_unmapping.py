"""The recorder lets go of a file once no process maps it, so that its mount is not kept busy."""
import os
import time
from pathlib import Path

import pytest

import footprint
from harness import after_mounting, cc, only_child, run, spawn, wait_until

# Far more than the few seconds that it takes, and the file would otherwise be held for good.
LIMIT = 40


class Loader:
    """workloads/unloads.c, in a mount namespace of its own that has the library on a tmpfs."""

    def __init__(self):
        for name in "plugin.so", "other.so":
            cc(name, "deep_wait.c", "-shared", "-fPIC")
            # A file that is fresh would be copied as soon as it is opened.
            os.utime(name, (1, 1))
        os.mkdir("mount")
        prefix = after_mounting("mount -t tmpfs none mount; cp -p plugin.so mount")
        self.process = spawn(*prefix, cc("app", "unloads.c"))
        self.pid = self.process.pid
        self.do("exec")

    def do(self, *orders):
        for order in orders:
            print(order, file=self.process.stdin, flush=True)
            assert self.process.stdout.readline() == "done\n"

    def unmounts(self):
        command = "nsenter", f"--target={self.pid}", "--mount", "umount", Path("mount").resolve()
        return run(*command, status=None).returncode == 0

    def expect_unmount(self):
        deadline = time.monotonic() + LIMIT
        while not self.unmounts():
            assert time.monotonic() < deadline, "the mount is still busy"
            time.sleep(0.2)


def holds_library(daemon):
    return any(target.endswith("/plugin.so") for target in footprint.descriptors(daemon.pid))


def start(daemon, *options):
    """Returns a target that has worked and waited in the library, which the daemon has opened."""
    target = Loader()
    daemon.start("web", "-p", target.pid, *options)
    target.do("load mount/plugin.so", "work 100")
    wait_until(lambda: holds_library(daemon), "the library to be opened")
    assert not target.unmounts()
    return target


@pytest.mark.parametrize("orders", [["spin", "unload"], ["unload"]], ids=["busy", "asleep"])
def test_after_dlclose(daemon, orders):
    target = start(daemon)
    target.do(*orders)
    target.expect_unmount()
    daemon.stop("web").expect(".*;main;work", "crunch")


def test_a_forked_child_keeps_it_until_its_own_dlclose(daemon):
    target = start(daemon)
    target.do("fork")
    child = only_child(target.pid)
    wait_until(lambda: "plugin.so" not in Path(f"/proc/{target.pid}/maps").read_text(), "dlclose")
    target.do("work 100", "unload")
    target.expect_unmount()
    trace = daemon.stop("web")
    trace.expect(".*;main;work", "crunch")
    assert {sample["pid"] for sample in trace.within("crunch")} == {target.pid, child}


@pytest.mark.parametrize("orders", [["unload"], ["unload", "load ./other.so"], ["exec"]],
                         ids=["unloaded", "replaced", "exec"])
def test_after_a_deep_wait_inside_it(daemon, orders):
    target = start(daemon, "--off-cpu")
    target.do(*orders)
    target.expect_unmount()
    trace = daemon.stop("web")
    [wait] = [wait for wait in trace.of_type("wait")
              if "descend" in wait["stack"] and wait["blocked"] > 10e6]
    assert wait["stack"].count("descend") == 201 and not wait["incomplete"]
