"""The .deb, the README's build and the static program, each where nothing else of ours is."""
import os
import re
import shutil
import tempfile
from pathlib import Path

import pytest

from harness import BUILD, HERE, after_mounting, finish, need, run, spawn
from traces import ENOUGH, Trace

pytestmark = pytest.mark.packages

PROJECT = HERE.parent.parent
LONG = 3600
WORK = "sh -c 'head -c 8000000 /dev/urandom | gzip -9 >/dev/null'"


def slowly(*command):
    return finish(spawn(*command), timeout=LONG)


def make(*arguments):
    slowly("make", "-C", PROJECT, f"-j{os.cpu_count()}", *arguments)


@pytest.fixture(scope="module")
def fresh_debian():
    need("debootstrap")
    release = re.search(r"^VERSION_CODENAME=(\w+)", Path("/etc/os-release").read_text(), re.M)[1]
    mirrors = run("apt-get", "indextargets", "--format", "$(REPO_URI)", f"Release: {release}")
    with tempfile.TemporaryDirectory(prefix="ringside-root-") as folder:
        slowly(*after_mounting("true"), "debootstrap", "--variant=minbase", release,
               f"{folder}/root", mirrors.stdout.split()[0])
        yield f"{folder}/root"


@pytest.fixture
def root(fresh_debian):
    run("cp", "-a", fresh_debian, "root")
    for settings in Path("/etc/apt/apt.conf.d").glob("*prox*"):
        shutil.copy(settings, "root/etc/apt/apt.conf.d")


def inside(script):
    mounts = "for each in proc sys dev; do mount --rbind /$each root/$each; done"
    return slowly(*after_mounting(mounts), "env", "DEBIAN_FRONTEND=noninteractive",
                  "PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "chroot", "root", "/bin/sh",
                  "-ec", script).stdout


def expect_it_to_record_and_report():
    assert "gzip" in inside(f"cd /; ringside record -- {WORK}; ringside report")
    trace = Trace("root/ringside.trace").check()
    assert sum("__libc_start_main" in sample["stack"] for sample in trace.samples) > ENOUGH
    assert trace.info["incomplete"] <= 0.01 * trace.info["samples"]


def test_the_deb_installs_records_and_goes_away(root):
    make("deb")
    shutil.copy(max(BUILD.glob("ringside_*.deb"), key=os.path.getmtime), "root/ringside.deb")
    inside("apt-get update; apt-get install -y --no-install-recommends /ringside.deb")
    files = inside("dpkg --verify ringside; dpkg -L ringside").split()
    for ending in ("bin/ringside", "/libringside.so.0", "/libringside.a", "/ringside.pc",
                   "ringside/async.h", "man1/ringside.1.gz", "completions/ringside",
                   "system/ringside.service", "ringside/copyright"):
        assert any(name.endswith(ending) for name in files), ending
    assert "libringside.so.0" in inside("ldconfig -p")
    expect_it_to_record_and_report()
    inside("dpkg --purge ringside")
    assert not [name for name in files if "ringside" in name and os.path.lexists(f"root{name}")]


def test_a_clone_builds_as_the_readme_says(root):
    run("git", "clone", "--quiet", PROJECT, "root/ringside")
    readme = Path("root/ringside/README.md").read_text()
    commands = re.search(r"To build by hand:\s+```sh\n(.*?)```", readme, re.S)[1]
    Path("root/etc/apt/apt.conf.d/90yes").write_text('APT::Get::Assume-Yes "true";\n')
    inside(f'sudo() {{ "$@"; }}; apt update; cd /ringside\n{commands}')
    expect_it_to_record_and_report()


def test_the_static_program_needs_no_other_file():
    need("busybox")
    make("STATIC=1")
    for name in "bin", "proc", "sys", "dev":
        Path("root", name).mkdir(parents=True)
    shutil.copy(BUILD / "static/ringside", "root/bin")
    for name in "sh", "head", "gzip":
        shutil.copy(shutil.which("busybox"), f"root/bin/{name}")
    report = inside(f"ringside record -- {WORK}; ringside report")
    assert "gzip" in report and Trace("root/ringside.trace").check().info["samples"] > ENOUGH
    refusal = inside("! ringside daemon --socket /s -p $$ --push http://127.0.0.1:9/ 2>&1")
    assert "not static" in refusal
