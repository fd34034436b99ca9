"""The JVM's workload."""
import functools

from harness import need, run
from runtimes import SOURCES, Language, conda, new_folder

# The folders of conda-forge's versions.
VERSIONS = {"java-8": "jdk-8", "java-11": "jdk-11", "java-21": "jdk-21", "conda-java": "jdk"}
PROGRAMS = sorted(SOURCES.glob("*.java"))


def java_home(package):
    return conda(package) / ("" if package == "jdk-8" else "lib/jvm")


@functools.cache
def java_classes():
    need("javac")
    folder = new_folder()
    run("javac", "-J-XX:TieredStopAtLevel=1", "--release", "8", "-d", folder, *PROGRAMS)
    return folder


def java(package=None):
    return Language(["bin/java" if package else "java", "Chain"], java_classes(),
                    r"_*clone3?;.*;call_stub_\[j\];Chain\.main_\[j\];Chain\.outer_\[j\]",
                    r"Chain\.work_\[[ij]\];Chain\.crunch_\[[ij]\]",
                    r"Chain\.nap_\[j\];java\.lang\.Thread\.sleep_\[[ij]\];(.*;)?JVM_Sleep\w*",
                    package and java_home(package))


FRAME_TYPE = "jvm"
DEBIAN = {"java": java}
OTHERS = {name: functools.partial(java, package) for name, package in VERSIONS.items()}
