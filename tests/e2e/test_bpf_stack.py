"""
The stack that each BPF program needs, as old kernels count it: along the deepest chain of
calls and callbacks, with each frame rounded up to 32 bytes. Newer kernels are more lenient, so
loading the programs here proves nothing about that.
"""
import functools
import re
from dataclasses import dataclass, field

import pytest

from harness import BUILD, run

KERNEL_BYTES, KERNEL_FRAMES = 512, 8
# They have the longest chains, so a new runtime's walker must still find room beneath them.
SWITCH_BYTES = 384
SWITCH_PROGRAMS = {"on_switch", "on_resume", "on_waking"}
INSTRUCTION_SIZE = 8


@dataclass
class Function:
    name: str
    section: str
    start: int
    size: int
    frame: int = 0
    callees: set[str] = field(default_factory=set)


def read_functions(path):
    symbols = re.findall(r"^(\w+) .{6}F (\S+)\s+(\w+) (?:\.hidden )?(\w+)$",
                         run("llvm-objdump", "--syms", path).stdout, re.M)
    return {name: Function(name, section, int(start, 16), int(size, 16))
            for start, section, size, name in symbols}


def read_instructions(path):
    """Yields each one's section, offset and text, and the symbol of its relocation or ""."""
    listing = run("llvm-objdump", "--disassemble", "--reloc", "--no-show-raw-insn", path).stdout
    for part in listing.split("Disassembly of section ")[1:]:
        section = part[:part.index(":\n")]
        pattern = r"^ *(\d+):\t(.*)(?:\n\s+\w+:\s+R_BPF_\w+\s+(\S+))?"
        for index, text, symbol in re.findall(pattern, part, re.M):
            yield section, int(index) * INSTRUCTION_SIZE, text, symbol


def analyse(path):
    functions = read_functions(path)

    def function_at(section, offset):
        [found] = [each for each in functions.values()
                   if each.section == section and 0 <= offset - each.start < each.size]
        return found

    pointers = {}  # registers that point into the frame, with how far below its top
    for section, offset, text, symbol in read_instructions(path):
        function = function_at(section, offset)
        if access := re.search(r"\(r10 - (\w+)\)", text):
            function.frame = max(function.frame, int(access[1], 0))
        if step := re.fullmatch(r"r(\d) \+= -(\w+)", text):
            if step[1] in pointers:
                pointers[step[1]] += int(step[2], 0)
                function.frame = max(function.frame, pointers[step[1]])
        elif copy := re.fullmatch(r"r(\d) = r10", text):
            pointers[copy[1]] = 0
        elif overwritten := re.match(r"[rw](\d) \S*=", text):
            pointers.pop(overwritten[1], None)

        call = re.fullmatch(r"call (-?\w+)", text)
        address = re.fullmatch(r"r\d = (\w+) ll", text)
        if symbol in functions:
            function.callees.add(symbol)
        elif symbol == ".text" and call:
            target = (int(call[1], 0) + 1) * INSTRUCTION_SIZE
            function.callees.add(function_at(".text", target).name)
        elif symbol == ".text":
            function.callees.add(function_at(".text", int(address[1], 0)).name)
    return functions


def deepest_chains(functions):
    """For each program, the most bytes and the most frames of any chain."""
    @functools.cache
    def need(name):
        below = [need(callee) for callee in functions[name].callees]
        own = -(-max(functions[name].frame, 1) // 32) * 32
        return (own + max((size for size, _ in below), default=0),
                1 + max((frames for _, frames in below), default=0))

    return {name: need(name) for name, each in functions.items() if each.section != ".text"}


@pytest.mark.parametrize("name", ["ringside.bpf.o", "ringside-basic.bpf.o"])
def test_the_deepest_chains_fit(name):
    functions = analyse(BUILD / "bpf" / name)
    # A call in a form that this file cannot read would leave its callee with no caller.
    called = set().union(*(each.callees for each in functions.values()))
    assert {each.name for each in functions.values() if each.section == ".text"} <= called

    chains = deepest_chains(functions)
    for program, (size, frames) in sorted(chains.items(), key=lambda item: item[1], reverse=True):
        print(f"{program}: {size} bytes, {frames} frames")
    assert SWITCH_PROGRAMS <= set(chains)
    for program, (size, frames) in chains.items():
        assert size <= (SWITCH_BYTES if program in SWITCH_PROGRAMS else KERNEL_BYTES), program
        assert frames <= KERNEL_FRAMES, program
