"""CPython's workload."""
import functools

from runtimes import SOURCES, Language, conda, new_folder


@functools.cache
def python(package=None):
    return Language(["bin/python" if package else "/usr/bin/python3", "-S", "chain.py"],
                    new_folder(SOURCES / "chain.py"),
                    r"_start;.*;_PyEval_EvalFrameDefault[^;]*;"
                    r"<module>_\[j\];main_\[j\];outer_\[j\]",
                    r"Shop\.work_\[j\];crunch_\[j\]", r"Shop\.nap_\[j\];.*clock_nanosleep",
                    package and conda(package))


FRAME_TYPE = "cpython"
DEBIAN = {"python": python}
OTHERS = {name: functools.partial(python, name)
          for name in ["python-3.12", "python-3.13", "python-3.14"]}
