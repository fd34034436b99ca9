"""CPython is found however it was linked into a program, or else it is named in a warning."""
import re
import sysconfig
from pathlib import Path

import pytest

from harness import cc, ringside, run, spawn
from runtimes import conda, expect_share, stacks_of
from traces import Trace

HOST = r"""
#include <Python.h>

extern char _PyRuntime[];

int host(void)
{
    Py_Initialize();
    /* A program that uses a library's variables gets copies of them. */
    if (!PyCode_Check(Py_CompileString("1", "x", Py_eval_input)) || !*(volatile long *)&Py_Version)
        return *(volatile char *)_PyRuntime;
    return PyRun_SimpleString("import time\n"
                              "def leaf():\n"
                              "    while time.thread_time() < 0.3: sum(range(2000))\n"
                              "def top(): leaf()\n"
                              "top()\n");
}
"""
MAIN = "int host(void); int main(void) { return host(); }"
LIBRARY = f"python{sysconfig.get_config_var('LDVERSION')}"
ARCHIVE = f"{sysconfig.get_config_var('LIBPL')}/lib{LIBRARY}"
# Some releases' archives need libraries of their own, for modules that the host does not use.
NEEDED = "-lm", "-lz", "-lexpat", "-Wl,--unresolved-symbols=ignore-all"


def build(kind):
    if not Path(f"{ARCHIVE}.a").exists():
        pytest.skip("libpython3-dev is not installed")
    Path("host.c").write_text(HOST)
    Path("main.c").write_text(MAIN)
    host = f"-I{sysconfig.get_path('include')}", str(Path("host.c").resolve())
    main = str(Path("main.c").resolve())
    if kind == "copies":
        program = cc("app", main, *host, f"-l{LIBRARY}")
        assert len(re.findall(r"_COPY .*(_PyRuntime|PyCode_Type|Py_Version)",
                              run("readelf", "-rW", program).stdout)) == 3
        return program
    if kind == "hidden library":
        cc("libhost.so", "-shared", "-fPIC", *host, f"{ARCHIVE}-pic.a", "-Wl,--exclude-libs=ALL",
           *NEEDED)
        return cc("app", main, "./libhost.so", "-Wl,--allow-shlib-undefined")
    return cc("app", "-no-pie", *(["-s"] if kind == "stripped" else []), main, *host,
              f"{ARCHIVE}.a", *NEEDED)


@pytest.mark.parametrize("kind", ["copies", "static", "stripped",
                                  pytest.param("hidden library", marks=pytest.mark.runtimes)])
def test_embedded_interpreter_has_its_frames(kind):
    assert "warning" not in ringside("record", "-q", "--", build(kind)).stderr
    stacks = stacks_of(Trace().samples)
    expect_share(stacks, r"[^[].*;__libc_start_main;.*;<module>_\[j\];top_\[j\];leaf_\[j\]", 0.7)


def without_symbols(package, *names):
    """A copy of an interpreter that is stripped, and does not export these names."""
    run("strip", "-o", "python", conda(package) / "bin/python")
    image = Path("python").read_bytes()
    for name in names:
        image = image.replace(f"{name}\0".encode(), f"{name[:-1]}_\0".encode(), 1)
    Path("python").write_bytes(image)
    return "env", f"PYTHONHOME={conda(package)}", "./python", "-S", "-c"


SPIN = "import time\ndef leaf():\n    while time.thread_time() < 0.3: sum(range(2000))\nleaf()"


@pytest.mark.runtimes
@pytest.mark.parametrize("package", ["python-3.10", "python-3.12", "python-3.14t"])
def test_section_is_enough(package):
    command = without_symbols(package, "_PyRuntime", "Py_Version", "PyCode_Type")
    assert "warning" not in ringside("record", "-q", "--", *command, SPIN).stderr
    expect_share(stacks_of(Trace().samples), r".*;<module>_\[j\];(.*;)?leaf_\[j\]", 0.7)


@pytest.mark.runtimes
def test_stripped_python_without_the_section_is_named():
    command = without_symbols("python-3.9", "_PyRuntime", "PyUnicode_FromKindAndData")
    [warning] = ringside("record", "-q", "--", *command, SPIN).stderr.splitlines()
    assert "holds Python 3.9 without its symbols" in warning
    waiting = spawn(*command, "print(flush=True); input()")
    waiting.stdout.readline()
    assert "without its symbols" in ringside("doctor", "-p", waiting.pid).stdout
