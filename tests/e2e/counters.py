"""
Counts that do not pass through the recorder. A trace's `taken` is the sum of its samples and its
losses, so only these can show that a sample went missing without being counted.
"""
import json
import os
import re
from collections import Counter
from pathlib import Path

import footprint
from harness import Worker, cc, run, wait_until

BPFTOOL = next(iter(sorted(Path("/usr/lib/linux-tools").glob("*/bpftool"))), "bpftool")


def bpftool(*arguments):
    return json.loads(run(BPFTOOL, "--json", *arguments).stdout)


def kernel_counters(recorder_pid, slot=0):
    """BPF's `taken` and `dropped` for each CPU that has taken a sample, from the map `cpus`."""
    infos = [text for text in footprint.descriptor_infos(recorder_pid) if "map_type:" in text]
    own = {int(re.search(r"^map_id:\s+(\d+)", text, re.M)[1]) for text in infos}
    maps = (bpftool("map", "show", "id", number) for number in sorted(own))
    number = next(each["id"] for each in maps if each.get("name") == "cpus")
    entries = (entry["formatted"] for entry in bpftool("map", "dump", "id", number))
    counters = {entry["key"]: entry["value"]["samples"][slot] for entry in entries}
    return {cpu: counter for cpu, counter in counters.items() if counter["taken"]}


def total(counters, field="taken"):
    return sum(counter[field] for counter in counters.values())


def let_sleep(*workers):
    """Until each has left its CPU, and so can be sampled no more."""
    for worker in workers:
        wait_until(lambda: "pipe" in Path(f"/proc/{worker.pid}/wchan").read_text(), "it to sleep")


def expect_all_counted(traces, counters):
    """Between them, the traces have every sample of each CPU, or a loss that is rightly placed."""
    kept, lost, told = Counter(), Counter(), {}
    for trace in traces:
        kept.update(sample["cpu"] for sample in trace.samples)
        for gap in trace.of_type("lost"):
            lost[gap["cpu"]] += gap["count"]
        for cpu in trace.info["cpus"]:
            for field in "taken", "ring_full", "queue_full":
                told.setdefault(field, Counter())[cpu["cpu"]] += cpu[field]
    taken = Counter({cpu: counter["taken"] for cpu, counter in counters.items()})
    dropped = Counter({cpu: counter["dropped"] for cpu, counter in counters.items()})
    assert kept + lost == taken
    assert told == {"taken": taken, "ring_full": dropped, "queue_full": lost - dropped}


class Faulter(Worker):
    """A worker whose `burn` takes so many page faults."""

    def __init__(self):
        super().__init__(cc("faulter", "main.c", "fault_work.c"))
        self.cpus = sorted(os.sched_getaffinity(0))[:4]
        self.fault(len(self.cpus))

    def fault(self, count):
        """Shares them out over several CPUs."""
        for cpu in self.cpus:
            os.sched_setaffinity(self.pid, {cpu})
            self.burn(count // len(self.cpus))
        os.sched_setaffinity(self.pid, self.cpus)
        let_sleep(self)

    @property
    def faults(self):
        """The kernel's own count, which getrusage would give."""
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        return int(fields[7]) + int(fields[9])
