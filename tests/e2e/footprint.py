"""What a process holds in the kernel. Other programs' BPF objects come and go, so it goes by id."""
import contextlib
import ctypes
import os
import re
import time
from pathlib import Path


def descriptor_infos(pid):
    texts = []
    for path in Path(f"/proc/{pid}/fdinfo").iterdir():
        with contextlib.suppress(FileNotFoundError):
            texts.append(path.read_text())
    return texts


def descriptors(pid):
    """What each open descriptor leads to, in order."""
    targets = []
    for path in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            targets.append(os.readlink(path))
    return sorted(targets)


def workers_of(pid):
    """A list of the child that has Ringside's workers, if there is one."""
    found = []
    for path in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            found += [int(child) for child in path.read_text().split()
                      if Path(f"/proc/{child}/comm").read_text() == "rs-workers\n"]
    return found


def thread_count(pid):
    """With Ringside's workers."""
    return sum(len(os.listdir(f"/proc/{each}/task")) for each in [pid, *workers_of(pid)])


def bpf_objects(pid):
    return set(re.findall(r"^(prog|map|link)_id:\s+(\d+)", "".join(descriptor_infos(pid)), re.M))


def is_loaded(kind, number):
    found = ctypes.c_uint32()
    get_next_id = getattr(ctypes.CDLL("libbpf.so"), f"bpf_{kind}_get_next_id")
    return get_next_id(int(number) - 1, ctypes.byref(found)) == 0 and found.value == int(number)


def map_memory(pid):
    sizes = {found[1]: int(re.search(r"^memlock:\s+(\d+)", text, re.M)[1])
             for text in descriptor_infos(pid)
             if "map_type:" in text and (found := re.search(r"^map_id:\s+(\d+)", text, re.M))}
    return sum(sizes.values())


def mapped_size(pid, name):
    ranges = re.findall(rf"^(\w+)-(\w+) .*{re.escape(name)}",
                        Path(f"/proc/{pid}/maps").read_text(errors="replace"), re.M)
    return sum(int(end, 16) - int(start, 16) for start, end in ranges)


def resident_size(pid, field="VmRSS"):
    return int(re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024


def peak_resident_size(pid):
    return resident_size(pid, "VmHWM")


def own_cpu_time(pid):
    clock = ctypes.c_int()
    assert ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)) == 0
    return time.clock_gettime_ns(clock.value)


def cpu_time(pid):
    """In nanoseconds, with that of threads that have ended, and of Ringside's workers."""
    total = own_cpu_time(pid)
    for child in workers_of(pid):
        with contextlib.suppress(AssertionError, OSError):  # It has just ended.
            total += own_cpu_time(child)
    return total
