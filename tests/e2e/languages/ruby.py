"""CRuby's workload."""
import functools

from runtimes import SOURCES, Language, conda, new_folder

# The frames of the interpreter and of its JIT, which come between Ruby's own.
NATIVE = r"(?:[^;]*[^\];];)*"


@functools.cache
def ruby(package=None, *flags, script="chain.rb"):
    return Language(["bin/ruby" if package else "/usr/bin/ruby", "--disable-gems", *flags, script],
                    new_folder(*SOURCES.glob("*.rb")),
                    r"_start;.*;ruby_run_node;.*;<main>_\[j\];Object#main_\[j\];Object#outer_\[j\]",
                    r"Shop#work_\[j\];Object#crunch_\[j\]",
                    r"Shop#nap_\[j\];Kernel#sleep_\[j\];.*(poll|futex|pthread_cond)[^;]*",
                    package and conda(package))


FRAME_TYPE = "ruby"
DEBIAN = {"ruby": ruby}
OTHERS = {name: functools.partial(ruby, name)
          for name in ["ruby-3.2", "ruby-3.3", "ruby-3.4", "ruby-4.0"]}
