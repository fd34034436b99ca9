"""Node.js's workload."""
import functools

from runtimes import SOURCES, Language, conda, new_folder

NODE_FLAGS = ["--perf-basic-prof-only-functions", "--interpreted-frames-native-stack"]


@functools.cache
def node(package=None, flags=tuple(NODE_FLAGS)):
    def frame(name):
        return rf"{name} [^;]*chain\.js:[\d:]+_\[j\]"

    return Language(["bin/node" if package else "node", *flags, "--no-turbo-inlining", "chain.js"],
                    new_folder(SOURCES / "chain.js"), f".*;node::Start;.*;{frame('outer')}",
                    f"{frame('work')};{frame('crunch')}", frame("nap"), package and conda(package))


FRAME_TYPE = "v8js"
DEBIAN = {"node": node}
OTHERS = {"conda-node": functools.partial(node, "node")}
