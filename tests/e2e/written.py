"""Writes traces whose every number is known, for tests of the commands that read them."""
import functools
import json
import re
import tempfile
from collections import Counter
from pathlib import Path

from harness import ringside
from trace_format import FOOTER, RECORDS, Chunk, read_chunks, read_manifest, uleb, write_chunks
from traces import TRACE

MS = 1_000_000
ORIGIN = 1000 * MS
INTERPRETED = 5


@functools.cache
def manifest():
    with tempfile.NamedTemporaryFile() as file:
        ringside("record", "-o", "-", "true", stdout=file)
        return read_chunks(Path(file.name).read_bytes())[0]


@functools.cache
def record_types():
    return {name: (number, fields) for number, (name, fields) in read_manifest(manifest()).items()}


def counted(data):
    data = data.encode(errors="surrogateescape") if isinstance(data, str) else data
    return uleb(len(data)) + data


class Written:
    """
    A stack is text such as `main;libc.so:read;vfs_read_[k]`. A runtime's frame can have its first
    line and its line, as in `shop.py:pay_[j]@10+2`. Each sample takes a millisecond.
    """
    language = ""

    def __init__(self, event="cpu-clock", off_cpu=False, target="written", origin=ORIGIN, **start):
        self.chunks, self.now, self.samples, self.names = [manifest()], origin, 0, {}
        self.counts = Counter()
        self.begin_chunk(reset=True)
        self.event("start", event=event, off_cpu=off_cpu, target=target, period=MS, cpus=1, **start)

    def begin_chunk(self, reset=False, kind=RECORDS):
        self.chunks.append(Chunk(0, kind, int(reset), 0, 0, b"", b""))
        if reset:
            self.ids, self.named = {"string": {}, "module": {}, "frame": {}, "stack": {}}, set()
            self.reset = len(self.chunks) - 1
        if kind == RECORDS and len(self.chunks) > 2:
            self.put("recap", {
                "reset": self.reset, **{f"{table}s": len(ids) for table, ids in self.ids.items()},
                "names": sum(self.counts[name] for name in ("process", "thread", "fork", "exec")),
                "settings": self.counts["start"] + self.counts["settings"]})

    def put(self, kind, values, timed=False):
        chunk, (number, fields) = self.chunks[-1], record_types()[kind]
        assert set(values) <= dict(fields).keys()
        self.counts[kind] += 1
        chunk.contents += uleb(number << 2 | timed)
        if timed:
            chunk.first = chunk.first or self.now
            chunk.contents += uleb(self.now - (chunk.last or self.now))
            chunk.last = self.now
        chunk.contents += counted(b"".join(
            counted(values.get(name, b"")) if form & 3 else uleb(int(values.get(name, 0)))
            for name, form in fields))

    def event(self, kind, /, **values):
        self.put(kind, values, timed=True)

    def define(self, table, **values):
        known, key = self.ids[table], tuple(values.items())
        if key not in known:
            known[key] = len(known) + 1
            self.put(table, values)
        return known[key]

    def stack(self, text):
        parent = 0
        for word in filter(None, text.split(";")):
            word, *lines = re.split(r"(?<=\])@(\d+)\+(\d+)$", word)
            module, _, name = re.sub(r"_\[[kji]]$", "", word).rpartition(":")
            kernel, inlined = word.endswith("_[k]"), word.endswith("_[i]")
            kind = INTERPRETED if inlined or word.endswith("_[j]") else kernel
            path = "[kernel]" if kernel else f"/nowhere/{module or 'app'}"
            more = {}
            if kind == INTERPRETED and self.language:
                more["language"] = self.define("string", text=self.language)
            if lines:
                first, offset = int(lines[0]), int(lines[1])
                more.update(function=first, offset=offset, line=first + offset,
                            file=self.define("string", text=path))
            frame = self.define("frame", kind=kind, module=self.define("module", path=path),
                                name=self.define("string", text=name), inlined=inlined, **more)
            parent = self.define("stack", parent=parent, frames=uleb(frame))
        return parent

    def thread(self, pid, tid, name):
        self.names[tid] = pid, name
        self.named.discard(tid)
        return self

    def who(self, tid):
        pid, name = self.names.get(tid, (tid, "app"))
        if tid not in self.named:
            self.named.add(tid)
            self.event("thread", pid=pid, tid=tid, name=name)
        return {"pid": pid, "tid": tid}

    def declare(self, *events, waits=False):
        """Call after the start, or a change. Each event is a name and a period."""
        main = next((at for at, (event, _) in enumerate(events) if event.endswith("-clock")), 0)
        for number, (event, period) in enumerate(events):
            self.event("measure", name="cpu" if number == main else event, event=number,
                       unit="nanoseconds" if event.endswith("-clock") else "count",
                       event_name=event, period=period)
        for name, rule in [("off-cpu", 1), ("wall", 2)] if waits else []:
            self.event("measure", name=name, unit="nanoseconds", sum=rule, event=main)
        return self

    def sample(self, stack, count=1, tid=10, weight=MS, event=0):
        values = {**self.who(tid), "stack": self.stack(stack), "weight": weight, "event": event}
        for _ in range(count):
            self.event("sample", **values)
            self.now += MS
        self.samples += count
        return self

    def wait(self, stack, tid=10, running=0, blocked=0, runnable=0, waker=0, interrupt=False):
        """One that ends now. The lengths are milliseconds."""
        woke = self.who(waker) if waker else {"pid": 0, "tid": 0}
        self.event("wait", **self.who(tid), stack=self.stack(stack), count=1, running=running * MS,
                   blocked=blocked * MS, runnable=runnable * MS, waker_pid=woke["pid"],
                   waker_tid=woke["tid"], interrupt=interrupt)
        return self

    def idle(self, milliseconds):
        self.now += milliseconds * MS
        return self

    def change(self, **settings):
        """What is not given goes back to the usual."""
        self.event("settings", **{"event": "cpu-clock", "period": MS, "unwind": "auto",
                                  "target": "written", **settings})
        return self

    def save(self, path=TRACE, lost=0):
        self.event("stop", reason="time was up")
        self.begin_chunk(kind=FOOTER)
        for chunk in read_chunks(write_chunks(self.chunks))[1:-1]:
            self.put("index", {"offset": chunk.offset, "first": chunk.first, "last": chunk.last,
                               "reset": chunk.reset})
        self.put("totals", {"taken": self.samples + lost, "samples": self.samples, "lost": lost})
        Path(path).write_bytes(write_chunks(self.chunks))
        return path


def written(stacks, path=TRACE, **options):
    """A trace with this many samples of each stack."""
    trace = Written(**options)
    for stack, count in stacks.items():
        trace.sample(stack, count)
    return trace.save(path)


def tables(*arguments):
    """Each table by its title, as rows with single spaces between the cells."""
    _, *parts = ringside("report", *arguments).stdout.split("\n\n")
    return {part.splitlines()[0]: [" ".join(row.split()) for row in part.splitlines()[2:]]
            for part in parts}


def folded(*arguments):
    """Each line's value, by its stack."""
    lines = ringside("export", "--format=folded", *arguments).stdout.splitlines()
    return {stack: int(value) for stack, _, value in (line.rpartition(" ") for line in lines)}


def reported(*arguments):
    """What `report --json` gives."""
    return json.loads(ringside("report", "--json", *arguments).stdout)
