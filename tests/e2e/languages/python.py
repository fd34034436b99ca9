"""CPython's workload."""
import functools

from runtimes import SOURCES, Language, conda, new_folder

EVALUATE = r"_PyEval_EvalFrameDefault[^;]*"
PACKAGES = [f"python-3.{minor}" for minor in (9, 10, 12, 13, "13t", 14, "14t", 15)]


def minor_of(package):
    return int(package.removeprefix("python-3.").removesuffix("t")) if package else 11


def interpreter(package=None):
    return conda(package) / "bin/python" if package else "/usr/bin/python3"


def calls(package, *names):
    """
    A pattern for functions that call one another. Before 3.11, a name lacks its class, and each
    call goes through the interpreter's loop.
    """
    if minor_of(package) >= 11:
        return ";".join(rf"{name}_\[j\]".replace(".", r"\.") for name in names)
    return rf"(;[^;[]+)+;{EVALUATE};".join(rf"{name.split('.')[-1]}_\[j\]" for name in names)


def between(package):
    """What follows a function, up to the one that it calls."""
    return "" if minor_of(package) >= 11 else rf"(?:;[^;[]+)+;{EVALUATE}"


@functools.cache
def python(package=None):
    outer = calls(package, "<module>", "main", "outer")
    return Language(["bin/python" if package else "/usr/bin/python3", "-S", "chain.py"],
                    new_folder(SOURCES / "chain.py"),
                    rf"_start;.*;{EVALUATE};{outer}{between(package)}",
                    calls(package, "Shop.work", "crunch"),
                    calls(package, "Shop.nap") + ";.*(clock_nanosleep|select)[^;]*",
                    package and conda(package))


FRAME_TYPE = "cpython"
DEBIAN = {"python": python}
OTHERS = {name: functools.partial(python, name) for name in PACKAGES}
