"""CRuby's workload."""
import functools

from runtimes import SOURCES, Language, conda, new_folder


@functools.cache
def ruby(package=None, *flags, script="chain.rb", **variables):
    return Language(["bin/ruby" if package else "/usr/bin/ruby", *flags, script],
                    new_folder(*SOURCES.glob("*.rb")),
                    r"_start;.*;ruby_run_node;.*;<main>_\[j\];Object#main_\[j\];Object#outer_\[j\]",
                    r"Shop#work_\[j\];Object#crunch_\[j\]",
                    r"Shop#nap_\[j\];Kernel#sleep_\[j\];.*(poll|futex|pthread_cond)[^;]*",
                    package and conda(package), variables)


FRAME_TYPE = "ruby"
DEBIAN = {"ruby": ruby}
OTHERS = {name: functools.partial(ruby, name)
          for name in ["ruby-3.2", "ruby-3.3", "ruby-3.4", "ruby-4.0"]}
