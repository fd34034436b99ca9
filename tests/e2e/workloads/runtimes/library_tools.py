"""
Runs tools of Python's own library over that library's source. Usage: library_tools.py MODE MS.

It starts when it has read a line, and ends when it has read another. In the mode `itself` it also
samples its own stack by CPU time, and writes the stacks to own.json.
"""
import ast
import difflib
import io
import itertools
import json
import pprint
import signal
import sys
import textwrap
import time
import tokenize
import traceback

PERIOD = 0.004
stacks = []
start = None


def take_sample(_, frame):
    """Signals that come during one long step, such as a collection, are handled as one."""
    stack = [each.f_code.co_name for each, _ in traceback.walk_stack(frame)][::-1]
    stacks.extend([stack] * (int((time.thread_time() - start) / PERIOD) - len(stacks)))


def use_tools(source, tree):
    again = ast.unparse(tree)
    tokens = list(tokenize.generate_tokens(io.StringIO(source).readline))
    pprint.pformat([token[:3] for token in tokens[:1000]])
    list(difflib.ndiff(source.splitlines()[:60], again.splitlines()[:60]))
    textwrap.wrap(ast.dump(tree)[:10000])


def main():
    global start
    sources = [open(module.__file__).read() for module in (textwrap, pprint, tokenize)]
    inputs = itertools.cycle([(source, ast.parse(source)) for source in sources])
    print("ready", flush=True)
    sys.stdin.readline()
    start = time.thread_time()
    if sys.argv[1] == "itself":
        signal.signal(signal.SIGPROF, take_sample)
        signal.setitimer(signal.ITIMER_PROF, PERIOD, PERIOD)
    end = start + int(sys.argv[2]) / 1000
    while time.thread_time() < end:
        use_tools(*next(inputs))
    signal.setitimer(signal.ITIMER_PROF, 0)
    with open("own.json", "w") as file:
        json.dump(stacks, file)
    print("done", flush=True)
    sys.stdin.readline()


main()
