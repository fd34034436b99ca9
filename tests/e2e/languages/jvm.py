"""The JVM's workload."""
import functools

from harness import run
from runtimes import SOURCES, Language, conda, new_folder

JAVA_FLAGS = ["-XX:+PreserveFramePointer"]
# Interpreted and inlined methods have no frames of their own.
JAVA_KEEP_FRAMES = ["-Xcomp", "-XX:CompileCommand=quiet", "-XX:CompileCommand=compileonly,Chain::*",
                    "-XX:CompileCommand=dontinline,Chain::*"]


@functools.cache
def java_classes():
    folder = new_folder()
    run("javac", "--release", "17", "-d", folder, SOURCES / "Chain.java", SOURCES / "Churn.java")
    return folder


def java(package=None, flags=JAVA_FLAGS):
    return Language(["bin/java" if package else "java", *flags, *JAVA_KEEP_FRAMES, "Chain"],
                    java_classes(),
                    r"_*clone3?;.*;void Chain\.main\([^;]*;void Chain\.outer\([^;]*",
                    r"void Chain\.work\(\)_\[j\];void Chain\.crunch\(int\)_\[j\]",
                    r"void Chain\.nap\(\)_\[j\];.*JVM_Sleep\w*",
                    package and conda(package) / "lib/jvm")


FRAME_TYPE = "jvm"
DEBIAN = {"java": java}
OTHERS = {"conda-java": functools.partial(java, "jdk")}
