"""Traces with known contents for the exporters' tests, and what `report` says of a trace."""
import re

from harness import ringside
from trace_format import uleb
from traces import TRACE
from written import MS, ORIGIN, Written

BUILD_ID = "00112233445566778899aabbccddeeff00112233"
# Each name as the target has it, and as every format must show it.
HOSTILE = {
    b"</script><script>window.hacked=1</script>": "</script><script>window.hacked=1</script>",
    b"<img src=x onerror=window.hacked=1>": "<img src=x onerror=window.hacked=1>",
    b"<!-- \"q\" 'q' `${q}` &amp; \\": "<!-- \"q\" 'q' `${q}` &amp; \\",
    b"\x1b[31mred\x1b]0;title\x07": "\\x1b[31mred\\x1b]0;title\\x07",
    b"two\nlines\0and\ta tab": "two\\x0alines\\x00and\\x09a tab",
    b"\xff\xfe\xc3(\xed\xa0\x80": "\\xff\\xfe\\xc3(\\xed\\xa0\\x80",
    "größe 関数 🔥".encode(): "größe 関数 🔥",
    b"__proto__": "__proto__",
    b"%s%n;%x": "%s%n;%x",
}


class Made(Written):
    """
    Takes events in any order, at milliseconds from the start. A stack is its labels, from the root,
    which may be any bytes. Frames have addresses and a build id.
    """

    def __init__(self, target="./app", module="/opt/app", every=1, **options):
        super().__init__(target=target, **options)
        self.module, self.every, self.events = module, every, []
        self.event("clock", monotonic=ORIGIN, utc=1_800_000_000 * 1000 * MS)

    def add(self, time, kind, **values):
        self.events.append((ORIGIN + round(time * MS), kind, values))

    def frame(self, label):
        label = label.encode() if isinstance(label, str) else label
        if reason := re.fullmatch(rb"\[incomplete: (.*)\]", label):
            return self.define("frame", kind=2, name=self.define("string", text=reason[1]))
        name = self.define("string", text=label.removesuffix(b"_[k]"))
        if label.endswith(b"_[k]"):
            return self.define("frame", kind=1, name=name, offset=4,
                               module=self.define("module", path="[kernel]"))
        module = self.define("module", path=self.module, build_id=bytes.fromhex(BUILD_ID))
        return self.define("frame", module=module, name=name, function=name << 12, offset=4)

    def stack(self, labels):
        stack = 0
        for label in labels.split(";") if isinstance(labels, str) else labels:
            stack = self.define("stack", parent=stack, frames=uleb(self.frame(label)))
        return stack

    def name(self, pid, tid, name, time=0):
        self.add(time, "thread", pid=pid, tid=tid, name=name)

    def run(self, start, count, stack, pid=10, tid=10):
        """A sample in the middle of each millisecond, or of one in `every`."""
        values = dict(stack=self.stack(stack), incomplete=stack[:12] == "[incomplete:", weight=MS)
        for time in range(start, start + count, self.every):
            self.add(time + 0.5, "sample", pid=pid, tid=tid, **values)

    def waited(self, end, stack, running=0, blocked=0, runnable=0, pid=10, tid=10, count=1, **rest):
        self.add(end, "wait", pid=pid, tid=tid, running=running * MS, blocked=blocked * MS,
                 runnable=runnable * MS, count=count, stack=self.stack(stack), **rest)

    def finish(self, end, path=TRACE):
        for self.now, kind, values in sorted(self.events, key=lambda event: event[0]):
            self.event(kind, **values)
            self.samples += kind == "sample"
        self.now = ORIGIN + end * MS
        self.save(path)


def server(every=1):
    """One second of two processes: 1,000 samples, of which 50 are incomplete; and 7 lost."""
    made = Made("./server", off_cpu=True, every=every)
    for tid, name in {10: "server", 11: "worker", 20: "cron", 21: "tiny"}.items():
        made.name(tid // 10 * 10, tid, name)
    made.run(0, 350, "main;parse;hash")
    made.run(350, 150, "main;parse")
    made.waited(1000, "main;join;schedule_[k]", 500, 480, 20, waker_pid=10, waker_tid=11)
    made.waited(500, "main;idle", blocked=500, tid=11, interrupt=1)
    made.run(500, 200, "main;render;walk;walk;hash", tid=11)
    made.run(700, 100, "main;render;write_[k]", tid=11)
    made.waited(1000, "main;lock", 400, 60, 40, tid=11, count=9)
    made.run(800, 150, "tick", pid=20, tid=20)
    made.run(950, 50, "[incomplete: no unwind data];orphan", pid=20, tid=20)
    made.waited(1000, [], running=210, pid=20, tid=20, count=0)
    made.waited(1000, [], running=3, pid=20, tid=21, count=0)
    made.add(600, "lost", count=7)
    made.finish(1000)


def hostile():
    """Each hostile name as a function and as a thread, with 10 samples."""
    everything = b" ".join(HOSTILE)
    made = Made(everything, module=b"/" + everything.replace(b"/", b""))
    for index, name in enumerate(HOSTILE):
        made.name(10 + index, 10 + index, name)
        made.run(10 * index, 10, [name], pid=10 + index, tid=10 + index)
    made.finish(10 * len(HOSTILE))


def pods():
    """100 samples of four containers: two in one pod, one in a pod of that name, one in none."""
    trace = Written()
    trace.begin_chunk()
    for pid, digits, name, space in ((10, "a1", "redis", "shop"), (20, "b2", "proxy", "shop"),
                                     (40, "d4", "proxy", "test")):
        trace.event("process", pid=pid, cgroup="/kubepods", container=digits * 32,
                    container_name=name, pod="cache-0", namespace=space, node="node-1")
    trace.event("process", pid=30, cgroup=f"/docker/{'c3' * 32}")
    trace.event("fork", pid=11, tid=11, parent=10, parent_tid=10)
    trace.sample("main;get", 40).sample("main;set", 30, tid=11).sample("main;evict")
    trace.begin_chunk(reset=True)
    trace.sample("main;route", 15, tid=20).sample("main;log", 5, tid=20)
    trace.sample("main;route", 5, tid=40).sample("main;build", 4, tid=30).save()


def report_rows(*options):
    """Each function's self and total percentages, as printed, and its name; by total."""
    chosen = any(str(option).startswith("--frames") for option in options)
    text = ringside("report", "--limit=0", *([] if chosen else ["--frames=all"]), *options).stdout
    table = text.split("By total time")[1]
    return re.findall(r"^ *([\d.]+%) +([\d.]+%) +[\d,]+  \S* +(\S.*)$", table, re.M)


def report(*options):
    return {name: (own, total) for own, total, name in report_rows(*options)}


def charged_report(*options):
    """As `report`, with the self times that it gives when it charges waits to user frames."""
    text = ringside("report", "--limit=0", *options).stdout
    table = text.split("By self time")[1].split("\n\n")[0]
    own = {name: share for share, name in
           re.findall(r"^ *([\d.]+%) +[\d.]+% +[\d,]+  \S* +(\S.*)$", table, re.M)}
    return {name: (own.get(name, "0.00%"), total) for name, (_, total) in report(*options).items()}


def expect_as_reported(stacks, *options):
    """`stacks` are pairs of a weight and names, from the root. Names have no suffix in them."""
    whole = sum(weight for weight, _ in stacks)
    own, total = {}, {}
    for weight, names in stacks:
        for name in set(names) if weight else ():
            total[name] = total.get(name, 0) + weight
            own[name] = own.get(name, 0) + weight * (name == names[-1])
    rows = report_rows(*options)
    plain = [re.sub(r"_\[[kiaj]\]$", "", label) for _, _, label in rows]
    assert rows and set(plain) == set(total)
    for name, shares in zip(plain, rows):
        # Functions of different modules that share a name are one here, and several there.
        if plain.count(name) == 1:
            for share, weight in zip(shares, (own[name], total[name])):
                assert abs(float(share[:-1]) - 100 * weight / whole) < 0.00501, name


def two_events(path=TRACE, faults=30, **start):
    """The clock is the second -e. A page fault comes first, and one stack has both events."""
    trace = Written(event="page-faults", off_cpu=True, **start)
    trace.event("clock", monotonic=trace.now, utc=1_800_000_000_000 * MS + trace.now)
    trace.declare(("page-faults", 50), ("cpu-clock", MS), waits=True)
    trace.sample("main;touch", faults, weight=50).sample("main;crunch", 60, event=1)
    trace.sample("main;both", 10, weight=50).sample("main;both", 40, event=1)
    return trace.idle(200).wait("main;sleep", running=120, blocked=80).save(path)
