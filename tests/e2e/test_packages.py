"""The README's commands, the .deb and the static program, in fresh roots of each Debian release.

A root gets a clone of the last commit, so changes that are not committed are not tested.
"""
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness import HERE, after_mounting, cc, end_processes, need, run, spawn
from traces import ENOUGH, Trace

pytestmark = pytest.mark.packages

PROJECT = HERE.parent.parent
RELEASES = {"debian12": "bookworm", "debian13": "trixie"}
CLONE = "home/user/ringside"
# On Debian 13 /tmp is in memory, and allows neither the devices of a root nor its sudo.
ON_DISK = "/var/tmp"
LONG = 3600
WORK = "sh -c 'head -c 8000000 /dev/urandom | gzip -9 >/dev/null'"


def slowly(*command):
    """Returns both streams as one, and prints them for pytest to show after a failure or a hang."""
    with tempfile.NamedTemporaryFile(prefix="ringside-log-") as log:
        process = spawn(*command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        try:
            status = process.wait(LONG)
        finally:
            output = Path(log.name).read_text(errors="replace")
            print(output)
    assert status == 0, output[-2000:]
    return output


def inside(root, script):
    """Runs the script with none of this run's variables, such as PYTEST_ADDOPTS and RINGSIDE.

    Under chroot, a process could neither make user namespaces nor change the propagation of /.
    """
    enter = f"""mount --bind {root} {root}; cd {root}
        for each in proc sys dev; do mount --rbind /$each $each; done
        pivot_root . mnt"""
    return slowly(*after_mounting(enter), "/usr/bin/env", "-i", "DEBIAN_FRONTEND=noninteractive",
                  "PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "/bin/sh", "-ec",
                  f"umount -l /mnt; cd /\n{script}")


def as_user(root, script):
    """Runs the script in the clone, as its owner, who may use sudo."""
    Path(root, "script").write_text(f"cd /{CLONE}\n{script}\n")
    return inside(root, "runuser --login user --command 'sh -e /script'")


def debian_mirrors():
    """Those that apt uses here. With none, as on Ubuntu, debootstrap has its default."""
    return run("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian").stdout.split()


def copy_of(root, name="root"):
    slowly("cp", "-a", root, name)
    return Path(name).resolve()


@pytest.fixture(autouse=True)
def folder(monkeypatch):
    """Takes the place of the usual folder, since copies of roots go into it."""
    with tempfile.TemporaryDirectory(prefix="ringside-", dir=ON_DISK) as name:
        monkeypatch.chdir(name)
        yield Path(name)
        end_processes()


@pytest.fixture(scope="module", params=RELEASES)
def fresh(request):
    """A minimal root. Like `after_demo`, it is shared, so a test changes only a copy."""
    need("debootstrap")
    with tempfile.TemporaryDirectory(prefix="ringside-root-", dir=ON_DISK) as name:
        root = Path(name, "fresh")
        slowly(*after_mounting("true"), "debootstrap", "--variant=minbase", RELEASES[request.param],
               root, *debian_mirrors()[:1])
        shutil.copy("/etc/hosts", root / "etc")
        proxies = [line for line in run("apt-config", "dump").stdout.splitlines()
                   if re.match(r"Acquire::https?::Proxy", line, re.I)]
        proxies += [f'Acquire::{scheme}::Proxy "{proxy}";' for scheme in ("http", "https")
                    if (proxy := os.environ.get(f"{scheme}_proxy"))]
        (root / "etc/apt/apt.conf.d/90tests").write_text(
            "\n".join([*proxies, 'APT::Get::Assume-Yes "true";', ""]))
        # A service that a package started would use the host's ports, and outlive the root.
        (root / "usr/sbin/policy-rc.d").write_text("#!/bin/sh\nexit 101\n")
        (root / "usr/sbin/policy-rc.d").chmod(0o755)
        yield root


@pytest.fixture(scope="module")
def after_demo(fresh):
    """A root in which a new user has run the demo, whose build the other tests go on from."""
    root = copy_of(fresh, fresh.with_name("after-demo"))
    inside(root, """apt-get update; apt-get install --no-install-recommends sudo
        useradd --create-home user; chmod 700 /home/user
        echo 'user ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/user""")
    # Under sudo the project is another user's, and git would refuse to read it.
    (root / "gitconfig").write_text(f"[safe]\ndirectory = {PROJECT}\n"
                                    f"directory = {PROJECT}/.git\n")
    run("git", "clone", "--quiet", "--no-hardlinks", PROJECT, root / CLONE,
        env={**os.environ, "GIT_CONFIG_GLOBAL": str(root / "gitconfig")})
    inside(root, f"chown -R user: /{CLONE}")
    (root / "demo.log").write_text(as_user(root, "sudo CI=true scripts/demo"))
    return root


def expect_it_to_record_and_report(root):
    assert "gzip" in inside(root, f"ringside record -- {WORK}; ringside report")
    trace = Trace(root / "ringside.trace").check()
    assert sum("__libc_start_main" in sample["stack"] for sample in trace.samples) > ENOUGH
    assert trace.info["incomplete"] <= 0.01 * trace.info["samples"]


def test_the_demo_ends_with_a_report_of_whole_stacks(after_demo):
    saved = after_demo / CLONE / "build/demo.trace"
    report = as_user(after_demo, "build/ringside report --limit 15 build/demo.trace")
    assert (after_demo / "demo.log").read_text().endswith(report)
    assert re.search(r"\bsqlite3VdbeExec\b", report)
    trace = Trace(saved).check()
    assert trace.info["samples"] > ENOUGH and trace.info["incomplete"] == 0


def test_the_default_suites_pass(after_demo):
    output = as_user(copy_of(after_demo), "sudo CI=true scripts/test")
    assert re.fullmatch(r"[1-9]\d* passed, 0 failed, 0 skipped", output.splitlines()[-1])


def test_the_deb_installs_records_and_goes_away(fresh, after_demo):
    builder, root = copy_of(after_demo, "builder"), copy_of(fresh)
    as_user(builder, "make deb")
    [package] = (builder / CLONE).glob("build/ringside_*.deb")
    shutil.copy(package, root / "ringside.deb")
    inside(root, "apt-get update; apt-get install --no-install-recommends /ringside.deb")
    assert inside(root, "dpkg --verify ringside") == ""
    files = inside(root, "dpkg -L ringside").split()
    for ending in ("bin/ringside", "/libringside.so.0", "/libringside.a", "/ringside.pc",
                   "ringside/async.h", "man1/ringside.1.gz", "completions/ringside",
                   "system/ringside.service", "ringside/copyright"):
        assert any(name.endswith(ending) for name in files), ending
    assert "libringside.so.0" in inside(root, "ldconfig -p")
    expect_it_to_record_and_report(root)
    inside(root, "dpkg --purge ringside")
    assert not [name for name in files if "ringside" in name and os.path.lexists(f"{root}{name}")]


def test_a_clone_builds_by_hand_as_the_readme_says(after_demo):
    root = copy_of(after_demo)
    readme = (root / CLONE / "README.md").read_text()
    commands = re.search(r"To build by hand:\s+```sh\n(.*?)```", readme, re.S)[1]
    # The demo has built with these packages alone, so a second build would show nothing more.
    named = re.search(r"apt install (.*)", commands.replace("\\\n", " "))[1].split()
    assert sorted(named) == sorted(as_user(root, "scripts/install-deps --list build").split())
    as_user(root, commands)
    expect_it_to_record_and_report(root)


def test_the_static_program_needs_no_other_file(after_demo):
    need("busybox")
    builder, root = copy_of(after_demo, "builder"), Path("root").resolve()
    as_user(builder, 'sudo scripts/install-deps static; make -j"$(nproc)" STATIC=1')
    for name in "bin", "usr/bin", "proc", "sys", "dev", "mnt":
        (root / name).mkdir(parents=True)
    shutil.copy(builder / CLONE / "build/static/ringside", root / "bin")
    for name in "sh", "env", "umount", "head", "gzip":
        shutil.copy(shutil.which("busybox"), root / ("usr/bin" if name == "env" else "bin") / name)
    assert "gzip" in inside(root, f"ringside record -- {WORK}; ringside report")
    assert Trace(root / "ringside.trace").check().info["samples"] > ENOUGH
    cc(f"{root}/bin/app", "main.c", "inlined.c", "-g", "-static")
    assert "inlined.c:" in inside(root, "ringside record -- app 200; ringside report --lines")
    refusal = inside(root, "! ringside daemon --socket /s -p $$ --push http://127.0.0.1:9/")
    assert "not static" in refusal
