"""Perl's workload."""
import functools

from runtimes import SOURCES, Language, conda, new_folder

LOOP = "Perl_runops_standard"


@functools.cache
def perl(package=None):
    return Language(["bin/perl" if package else "/usr/bin/perl", "chain.pl"],
                    new_folder(SOURCES / "chain.pl"),
                    rf"_start;.*;perl_run;{LOOP};<main>_\[j\];main::outer_\[j\]",
                    r"Shop::work_\[j\];Shop::crunch_\[j\]", r"Shop::nap_\[j\];.*select",
                    package and conda(package))


FRAME_TYPE = "perl"
DEBIAN = {"perl": perl}
OTHERS = {name: functools.partial(perl, name)
          for name in ["perl-5.26", "perl-5.30", "perl-5.32", "perl-5.44"]}
