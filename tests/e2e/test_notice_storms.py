"""A target that keeps making code executable is not interrupted for each notice of that."""
import re
import time
from pathlib import Path

from harness import spawn
from traces import Recorder

# For each line, makes a page executable so many times, with a pause of so many seconds.
PROTECTS = """
import ctypes, mmap, sys, time
page = mmap.mmap(-1, mmap.PAGESIZE, flags=mmap.MAP_PRIVATE)
address = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(page)))
protect = ctypes.CDLL(None).mprotect
print("ready", flush=True)
for line in sys.stdin:
    count, pause = line.split()
    for _ in range(int(count)):
        protect(address, mmap.PAGESIZE, mmap.PROT_READ | mmap.PROT_EXEC)
        protect(address, mmap.PAGESIZE, mmap.PROT_READ | mmap.PROT_WRITE)
        end = time.thread_time() + float(pause)
        while time.thread_time() < end: pass
    print("done", flush=True)
"""


def wake_ups(recorder):
    [thread] = [path.parent for path in Path(f"/proc/{recorder.process.pid}/task").glob("*/comm")
                if path.read_text() == "rs-drain\n"]
    return int(re.search(r"^voluntary_ctxt_switches:\s+(\d+)", (thread / "status").read_text(),
                         re.M)[1])


def test_a_storm_of_mappings_is_polled_and_none_is_lost():
    target = spawn("/usr/bin/python3", "-Sc", PROTECTS)
    assert target.stdout.readline() == "ready\n"
    recorder = Recorder("-p", target.pid)
    before, began = wake_ups(recorder), time.monotonic()
    print(10000, 50e-6, file=target.stdin, flush=True)
    assert target.stdout.readline() == "done\n"
    # The polls and the rounds together come about 750 times a second.
    assert wake_ups(recorder) - before < 500 + 1500 * (time.monotonic() - began)
    # After the storm, each mapping wakes it again. Rounds alone would come 20 times a second.
    before = wake_ups(recorder)
    print(100, 0.005, file=target.stdin, flush=True)
    assert target.stdout.readline() == "done\n"
    assert wake_ups(recorder) - before > 70
    trace = recorder.stop().check()
    assert not trace.of_type("lost_events") and len(trace.of_type("mapping")) > 10000
