"""PHP's workload."""
import functools

from runtimes import SOURCES, Language, conda, new_folder

ROOT = r"_start;.*;zend_execute;execute_ex;\{main\}_\[j\];App\\outer_\[j\]"
# A file that is newer than two seconds would not be cached, and so not compiled.
JIT = ["-dopcache.enable_cli=1", "-dopcache.jit_buffer_size=16M",
       "-dopcache.file_update_protection=0"]


@functools.cache
def php(package=None, jit=None):
    options = [*JIT, f"-dopcache.jit={jit}"] if jit else []
    if jit and package in ("php-8.0", "php-8.1"):
        [extension] = conda(package).glob("lib/php/extensions/*/opcache.so")
        options.append(f"-dzend_extension=/srv/{extension.relative_to(conda(package))}")
    files = new_folder(SOURCES / "chain.php")
    (files / "included.php").write_text("<?php\n\\App\\crunch(100000);\n")
    return Language(["bin/php" if package else "php", *options, "chain.php"], files, ROOT,
                    r"App\\Shop::work_\[j\];App\\crunch_\[j\]",
                    r"App\\Shop::nap_\[j\];usleep_\[j\];.*clock_nanosleep",
                    package and conda(package))


FRAME_TYPE = "php"
PACKAGES = ["php-7.4", "php-8.0", "php-8.1", "php-8.5"]
DEBIAN = {"php": php}
OTHERS = {**{name: functools.partial(php, name) for name in PACKAGES},
          "php-jit": functools.partial(php, jit="tracing"),
          "php-8.5-jit": functools.partial(php, "php-8.5", "tracing")}
