"""What binutils say of a program: its functions, and which of them can call which."""
import bisect
import re
from collections import defaultdict
from functools import cached_property
from pathlib import Path

from harness import run


class Program:
    """Keeps a copy with the symbols, so that the program itself can be stripped."""

    def __init__(self, path, stripped=False):
        self.path = path
        self.twin = f"{path}.symbols"
        run("cp", path, self.twin)
        if stripped:
            run("strip", path)
        # NASM's local labels are named FUNCTION.LABEL, and gcc's copies FUNCTION.isra.0 and so on.
        found = [(int(address, 16), name.partition(".")[0]) for address, name in
                 re.findall(r"^(\w+) [TtWw] (\w\S*)$", run("nm", self.twin).stdout, re.M)]
        # Of several names for one address, the shortest stands for all.
        self.names = dict(sorted(found, key=lambda symbol: (-len(symbol[1]), symbol[1])))
        self.starts = sorted(self.names)
        self.aliases = {name: self.names[address] for address, name in found}

    def function_at(self, address):
        return self.names[self.starts[bisect.bisect_right(self.starts, address) - 1]]

    def name(self, frame):
        """The function that a frame is in, if it is this program's; otherwise the frame."""
        module, plus, address = frame.partition("+0x")
        if plus and module == Path(self.path).name:
            return self.function_at(int(address, 16))
        return self.aliases.get(frame.partition(".")[0], frame)

    @cached_property
    def branches(self):
        """For "call" and "jump", the functions that each function names as a target."""
        found = {"call": defaultdict(set), "jump": defaultdict(set)}
        listing = run("objdump", "-d", "--no-show-raw-insn", self.twin).stdout
        for source, operation, target in re.findall(
                r"^ *(\w+):\t(?:addr32 )?(call|j\w+) +(\w+) <(?![^>]*@plt)", listing, re.M):
            if int(source, 16) >= self.starts[0]:
                found["call" if operation == "call" else "jump"][
                    self.function_at(int(source, 16))].add(self.function_at(int(target, 16)))
        return found

    def callees(self, caller, by_pointer):
        """The frames that can follow the caller's: what it calls, and where those jump to."""
        reached = set()
        pending = [*self.branches["call"][caller], *map(self.name, by_pointer.get(caller, []))]
        while pending:
            if (function := pending.pop()) not in reached:
                reached.add(function)
                pending += self.branches["jump"][function]
        return reached

    def can_occur(self, frames, by_pointer):
        """`by_pointer` lists, for each function that calls through a pointer, what it so calls."""
        return all(callee in self.callees(caller, by_pointer)
                   for caller, callee in zip(frames, frames[1:]))
