"""Known call chains. Usage: chain.py MODE MILLISECONDS [DEPTH].

It starts when it has read a line, and ends when it has read another.
"""
import functools
import os
import sys
import threading
import time
import types
import zlib


def crunch(turns):
    total = 0
    for turn in range(turns):
        total += turn  # crunching
    return total


class Shop:
    def work(self):
        return crunch(100000)  # working

    def sort(self):
        return sorted([100000], key=crunch)

    def split(self):
        heavy()
        light()

    def compress(self, data=bytes(range(256)) * 2000):
        zlib.compress(data)

    def recurse(self, depth=3000):
        return self.recurse(depth - 1) if depth else crunch(100000)

    def deep(self):
        return top_level(self)

    def churn(self):
        """Code that is freed at once, so that the next takes its place."""
        for name in "first", "other":
            scope = {f"{name}_leaf": globals()[f"{name}_leaf"]}
            exec(f"def {name}():\n    {name}_leaf()\n{name}()", scope)
            scope.clear()

    def rename(self):
        """Copies of one code object, which differ only at the end of a name or of a file's."""
        for i, leaf in enumerate([first_leaf, other_leaf]):
            names = dict.fromkeys(["co_name", "co_qualname"][:1 + (sys.version_info >= (3, 11))],
                                  f"generated_step_{i}")
            types.FunctionType(call.__code__.replace(**names), {})(leaf)
        for i, leaf in enumerate([first_leaf, other_leaf]):
            types.FunctionType(call.__code__.replace(co_filename=f"generated_file_{i}"), {})(leaf)

    def lengthy(self):
        long_function()()

    def callback(self):
        """Calls of the interpreter from C, so brief that many samples fall on their edges."""
        sum(map(relay, range(200000)))

    def enter(self):
        subinterpreters().run_string(second_interpreter(), "inside()")

    def größe(self):
        return 計算()

    def nap(self):
        print("napping", flush=True)
        while True:
            time.sleep(0.02)

    def hang(self):
        time.sleep(1000)


def heavy():
    crunch(30000)


def light():
    crunch(10000)


def first_leaf():
    crunch(20000)


def other_leaf():
    crunch(20000)


def 計算():
    crunch(20000)


def echo(number):
    return number


def relay(number):
    return echo(number)


def call(function):
    function()


@functools.cache
def long_function():
    """It calls `crunch` on line 6,003."""
    scope = {"crunch": crunch}
    exec("def long():\n    x = 0\n" + "    x = x + 1\n" * 6000 + "    crunch(100000)", scope)
    return scope["long"]


def subinterpreters():
    return __import__("_interpreters" if sys.version_info >= (3, 13) else "_xxsubinterpreters")


@functools.cache
def second_interpreter():
    interpreter = subinterpreters().create()
    subinterpreters().run_string(interpreter, "def inside():\n    for _ in range(200000): pass")
    return interpreter


def make_levels(depth):
    """Functions that each call the next. Before 3.11, a call takes two native frames as well."""
    scope = {"level_0": Shop.work}
    files = [f"levels_{i}.py" for i in range(6)]
    count = depth if sys.version_info >= (3, 11) else depth // 3
    for i in range(count):
        source = f"def level_{i + 1}(shop):\n    return level_{i}(shop)"
        exec(compile(source, files[i // 3 % len(files)], "exec"), scope)
    return scope[f"level_{count}"]


def fork_workers():
    """Returns its function in each of two workers, once told to. The parent ends with them."""
    gate, opener = os.pipe()
    for name in "first", "other":
        if os.fork() == 0:
            os.close(opener)
            exec(f"def {name}():\n    {name}_leaf()", globals())
            os.read(gate, 1)
            return globals()[name]
    print("ready", flush=True)
    sys.stdin.readline()
    os.close(opener)
    os.wait()
    os.wait()
    print("done", flush=True)
    sys.stdin.readline()
    sys.exit()


def outer(mode, ms):
    end = time.thread_time() + ms / 1000
    while time.thread_time() < end:
        mode()


def main():
    sys.setrecursionlimit(10000)
    if sys.argv[1] == "prefork":
        outer(fork_workers(), int(sys.argv[2]))
        return
    modes = [getattr(Shop(), name) for name in sys.argv[1].split(",")]
    if "enter" in sys.argv[1]:
        second_interpreter()
    print("ready", flush=True)
    sys.stdin.readline()
    threads = [threading.Thread(target=outer, args=(mode, int(sys.argv[2]))) for mode in modes[1:]]
    for thread in threads:
        thread.start()
    outer(modes[0], int(sys.argv[2]))
    for thread in threads:
        thread.join()
    print("done", flush=True)
    sys.stdin.readline()


top_level = make_levels(int(sys.argv[3]) if sys.argv[3:] else 0)
main()
