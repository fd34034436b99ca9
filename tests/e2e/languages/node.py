"""Node.js's workload."""
import functools
from dataclasses import replace

from harness import BUILD, finish, spawn
from runtimes import SOURCES, Language, conda, new_folder

DEBIANS = "debian"
# In place of a package, None is the machine's own. "node" is conda-forge's newest.
VERSIONS = [DEBIANS, "node-19.0", *(f"node-{major}" for major in range(18, 26)), "node"]


def frames(*names):
    """A pattern for these functions, whether they are inlined or not."""
    return ";".join(rf"{name}_\[[ij]\]" for name in names)


def debians_home():
    """Its V8 is in a stripped library. Its package would replace a Node.js from elsewhere."""
    home = BUILD / "packages/debian-node"
    if not home.exists():
        finish(spawn(BUILD.parent / "scripts/make-sysroot", "amd64", home, "nodejs"), timeout=600)
    return home.resolve()


@functools.cache
def node(package=None, *flags, script="chain.js"):
    language = Language(["bin/node" if package else "node", *flags, script],
                        new_folder(SOURCES / script), f".*;node::Start;.*;{frames('outer')}",
                        frames("work", "crunch"), frames("nap"))
    if package == DEBIANS:
        return replace(language, home=debians_home() / "usr",
                       variables={"LD_LIBRARY_PATH": "/srv/lib/x86_64-linux-gnu"})
    return replace(language, home=package and conda(package))


FRAME_TYPE = "v8js"
DEBIAN = {"node": node}
OTHERS = {{DEBIANS: "debian-node", "node": "conda-node"}.get(package, package):
          functools.partial(node, package) for package in VERSIONS}
