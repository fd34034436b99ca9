"""Traces of runs and of builds for the tests of `diff`, and its table."""
import re

from harness import ringside
from trace_format import uleb
from written import MS, Written

JIT = 4


class Run(Written):
    """
    A command's trace. Besides what Written takes, a stack can have `app+0x10` for a frame with no
    name, `app:parse@0x10` for a name with an address, and names that end in `_[j]`.
    """

    def __init__(self, build="", reason="command ended", target="./app", **start):
        super().__init__(target=target, **start)
        self.build, self.reason = build, reason

    def event(self, kind, /, **values):
        super().event(kind, **({"reason": self.reason} if kind == "stop" else values))

    def frame(self, word):
        if reason := re.fullmatch(r"\[incomplete: (.*)\]", word):
            return self.define("frame", kind=2, name=self.define("string", text=reason[1]))
        module, name, address, suffix = re.fullmatch(
            r"(?:([^:+]+)(?::|(?=\+)))?(.*?)(?:[+@]0x(\w+))?(_\[[jk]\])?", word).groups()
        kind, usual = {"_[j]": (JIT, "[anon]"), "_[k]": (1, "[kernel]"), None: (0, "app")}[suffix]
        path = module or usual
        build = "" if path[0] == "[" else "libc" if path == "libc.so" else self.build
        return self.define("frame", kind=kind, function=int(address or "0", 16),
                           module=self.define("module", path=path, build_id=build),
                           name=self.define("string", text=name) if name else 0)

    def stack(self, text):
        parent = 0
        for word in text.split(";"):
            parent = self.define("stack", parent=parent, frames=uleb(self.frame(word)))
        return parent


def ran(path, stacks, weight=MS, lost=0, **options):
    trace = Run(**options)
    for stack, count in stacks.items():
        trace.sample(stack, count, weight=weight)
    if lost:
        trace.event("lost", count=lost)
    trace.save(path, lost)


def rows(*options):
    """Of `a` against `b`. By function, in order: before, after, the change and the verdict."""
    lines = ringside("diff", "a", "b", "-n0", *options).stdout.split("\n\n")[1].splitlines()[2:]
    return {cells[5]: " ".join(cells[:4]) for cells in (line.split(None, 5) for line in lines)}
