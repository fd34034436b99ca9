"""Node.js's workload."""
import functools

from runtimes import SOURCES, Language, conda, new_folder

VERSIONS = ["node-18", "node-20", "node-22", "node-24", "node-25", "node"]


def frames(*names):
    """A pattern for these functions, whether they are inlined or not."""
    return ";".join(rf"{name}_\[[ij]\]" for name in names)


@functools.cache
def node(package=None, flags=(), script="chain.js"):
    return Language(["bin/node" if package else "node", *flags, script],
                    new_folder(SOURCES / script), f".*;node::Start;.*;{frames('outer')}",
                    frames("work", "crunch"), frames("nap"), package and conda(package))


FRAME_TYPE = "v8js"
DEBIAN = {"node": node}
OTHERS = {f"conda-{package}": functools.partial(node, package) for package in VERSIONS}
