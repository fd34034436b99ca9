"""What report says of code that has no names, and that its remedies work."""
import json
import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from harness import RINGSIDE, after_mounting, cc, need, ringside, run, spawn
from trace_format import uleb
from traces import record
from written import Written

ID = "ab" * 20
AGAIN = f"{shlex.quote(RINGSIDE)} report --lines"


@pytest.fixture(autouse=True)
def no_servers(monkeypatch):
    monkeypatch.delenv("DEBUGINFOD_URLS", raising=False)


def advice(*arguments, prefix=()):
    heading = run(*prefix, RINGSIDE, "report", *arguments).stdout.split("\n\n")[0]
    found = re.search(r"^\d+% is in code with no names.*(\n .*)*", heading, re.M)
    return [line.strip() for line in found[0].splitlines()] if found else []


def unnamed(modules, named=50, container="", path="ringside.trace", **start):
    """Each module is a path, a build id and its unnamed samples."""
    trace = Written(**start)
    trace.event("process", pid=10, container=container)
    trace.sample("main", named)
    for name, build_id, count in modules:
        module = trace.define("module", path=name, build_id=bytes.fromhex(build_id))
        frame = trace.define("frame", kind=name == "[kernel]", module=module, function=0x41f0)
        stack = trace.define("stack", parent=0, frames=uleb(frame))
        trace.stack = lambda _, stack=stack: stack
        trace.sample("", count)
    trace.save(path)


def server(name):
    return f"DEBUGINFOD_URLS=https://debuginfod.{name} {AGAIN}"


DNF = f"sudo dnf --enablerepo='*debug*' install 'debuginfo(build-id) = {ID}' && {AGAIN}"
ZYPPER = f"sudo zypper --plus-content debug install -C 'debuginfo(build-id)={ID}' && {AGAIN}"


@pytest.mark.parametrize("system, name, remedies", [
    ("debian", "Debian", [server("debian.net")]),
    ("linuxmint ubuntu debian", "Ubuntu", [server("ubuntu.com")]),
    ("fedora", "Fedora", [server("fedoraproject.org"), f"or {DNF}"]),
    ("rocky rhel centos fedora", "Rocky Linux", [DNF]),
    ("opensuse-tumbleweed opensuse suse", "openSUSE", [server("opensuse.org"), f"or {ZYPPER}"]),
    ("opensuse-leap suse opensuse", "SUSE", [ZYPPER]),
    ("arch", "Arch Linux", [server("archlinux.org")]),
])
def test_the_remedy_is_that_of_the_recording_host(system, name, remedies):
    unnamed([("/usr/bin/elsewhere", ID, 50)], os=system)
    heading, *lines = advice()
    assert heading.startswith(f"50% is in code with no names: elsewhere (stripped, from {name}).")
    assert lines[:len(remedies)] == remedies


@pytest.mark.parametrize("options", [{"container": "c" * 64, "os": "fedora"}, {}, {"os": "$(x)"}])
def test_an_unknown_distribution_gets_the_common_server(options):
    unnamed([("/usr/bin/elsewhere", ID, 50)], **options)
    assert advice()[1] == server("elfutils.org")


@pytest.mark.parametrize("path, build_id, cause, remedy", [
    ("/opt/app", ID, "stripped, in no package", "--debug-dir"),
    ("/opt/app", "", "stripped, no build id", "-Wl,--build-id"),
    ("[anon]", "", "generated code", "perf map"),
    ("[kernel]", "", "the kernel hid its names", "kernel.kptr_restrict=1"),
])
def test_other_causes(path, build_id, cause, remedy):
    unnamed([(path, build_id, 50)], os="debian")
    heading, line = advice()
    assert f"({cause})" in heading and remedy in line


def test_shares_by_module_and_silence():
    unnamed([("/usr/bin/a", ID, 4)], named=96)
    assert not advice()
    unnamed([("/opt/b", ID, 20), ("/usr/bin/a", ID, 30)], os="arch", path="it's.trace")
    heading, first, second = advice("it's.trace")
    assert heading.startswith("50% is in code with no names: a 30% (stripped, from Arch Linux), "
                              "b 20% (stripped, in no package).")
    assert shlex.split(first)[-1] == "it's.trace" and second.startswith("and build with -g")
    facts = json.loads(ringside("report", "--json", "it's.trace").stdout)["unnamed"]
    assert facts["percent"] == 50
    assert [(each["path"], each["percent"], each["cause"], each["distribution"])
            for each in facts["modules"]] == [("/usr/bin/a", 30, "stripped", "arch"),
                                              ("/opt/b", 20, "stripped", None)]


def build_id_of(path):
    return re.search(r"ID: (\w+)", run("readelf", "-n", path).stdout)[1]


def test_debian_s_package_is_the_one_that_dpkg_names():
    need("dpkg-query")
    unnamed([(os.path.realpath("/bin/gzip"), build_id_of("/bin/gzip"), 50)])
    version = run("dpkg-query", "-Wf${Version}", "gzip").stdout
    assert advice()[2].startswith(f"or sudo apt install gzip-dbgsym={version} && {AGAIN}")


def test_alpine_s_package_is_that_of_its_origin():
    shutil.copy("/bin/gzip", "gzip")
    unnamed([(os.path.abspath("gzip"), build_id_of("gzip"), 50)])
    Path("release").write_text('NAME="Alpine Linux"\nID=alpine\n')
    Path("upper/apk/db").mkdir(parents=True)
    Path("upper/apk/db/installed").write_text(
        f"P:other\no:other\nF:bin\nR:gzip\n\nP:zip-tools\no:zip\nF:{os.getcwd()[1:]}\nR:gzip\n\n")
    script = "mount -t overlay -o lowerdir=upper:/lib/ x /lib/; mount -B release /etc/os-release"
    assert advice(prefix=after_mounting(script))[1].startswith("sudo apk add zip-dbg && ")


def test_the_remedies_name_a_stripped_program(monkeypatch):
    note = '{"type":"rpm","name":"app","osCpe":"cpe:/o:fedoraproject:fedora:40"}'
    cc("app", "main.c", "inlined.c", "-g", "-Wl,--build-id", "-Xlinker",
       f"--package-metadata={note}")
    place = Path(f"served/buildid/{build_id_of('app')}/debuginfo")
    place.parent.mkdir(parents=True)
    run("objcopy", "--only-keep-debug", "app", place)
    run("strip", "app")
    [start] = record("./app", 100).of_type("start")
    assert start["os"].split()[0] == run("sh", "-c", ". /etc/os-release; printf $ID").stdout

    public = "https://debuginfod.fedoraproject.org"
    command = advice()[1]
    assert command == f"DEBUGINFOD_URLS={public} {AGAIN}"
    own = spawn(sys.executable, "-um", "http.server", 0, "--bind=127.0.0.1", "-d", "served")
    port = re.search(r"port (\d+)", own.stdout.readline())[1]
    monkeypatch.setenv("DEBUGINFOD_CACHE_PATH", os.path.abspath("cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    named = run("sh", "-c", command.replace(public, f"http://127.0.0.1:{port}")).stdout
    assert "mix_[i]" in named and "no names" not in named

    shutil.copy(place, "app.debug")
    assert advice()[1:] == [AGAIN] and not advice("--lines")
