"""The systemd unit is valid, and the daemon can do its work inside the unit's restrictions."""
import json
import shutil
from pathlib import Path

import pytest

import qemu
from daemons import finished_traces
from harness import HERE, RINGSIDE, after_mounting, finish, need, program, run, spawn
from traces import Trace

UNIT = HERE.parent.parent / "deploy/ringside.service"
SYSTEMD = Path("/lib/systemd")
GUEST_FILES = {
    "init": "#!/bin/busybox sh\n/bin/busybox --install -s /bin\n"
            "exec /bin/systemd --unit=use.service\n",
    "etc/os-release": "ID=test\n",
    "etc/default/ringside": "RINGSIDE_ALL_CPUS=1\nRINGSIDE_FREQ=99\nRINGSIDE_KEEP=1m\n"
                            "RINGSIDE_ROTATE=1h\n",
    "etc/systemd/system/sysinit.target": "[Unit]\n",
    "etc/systemd/system/use.service": "[Service]\nExecStart=/service\nStandardOutput=null\n",
    "etc/systemd/system/ringside.service.d/log.conf":
        "[Service]\nStandardOutput=file:/daemon.log\n",
}


def test_systemd_accepts_the_unit():
    need("systemd-analyze")
    installed = after_mounting(f"mount --bind {Path(RINGSIDE).parent} /usr/local/bin")
    verified = run(*installed, "systemd-analyze", "verify", "--man=no", UNIT)
    assert "ringside" not in verified.stdout + verified.stderr


def make_guest():
    root = Path("root")
    for name in "dev", "proc", "sys", "run", "tmp", "var/lib":
        (root / name).mkdir(parents=True)
    for name, text in GUEST_FILES.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    (root / "init").chmod(0o755)
    shutil.copy(HERE / "guest/service", root)
    shutil.copy(UNIT, root / "etc/systemd/system")
    qemu.install(root, [SYSTEMD / "systemd", program(output="alpha", leaf="alpha"),
                        *map(shutil.which, ["busybox", "systemctl"])])
    qemu.install(root, [RINGSIDE, shutil.which("setpriv")], "usr/local/bin")
    # Releases from 255 on start services through this program.
    qemu.install(root, SYSTEMD.glob("systemd-executor"), "usr/lib/systemd")
    run("sh", "-c", "cd root && find . | cpio -o -H newc --quiet >../initramfs")


@pytest.mark.kernels
@pytest.mark.parametrize("series", ["5.10", "6.1"])
def test_the_daemon_works_under_the_unit(series):
    need("qemu-system-x86_64", "busybox", "cpio", "apt-cache", "systemctl")
    make_guest()
    with open("disk", "wb") as disk:
        disk.truncate(64 << 20)
    guest = qemu.command(qemu.fetch_kernel(series), qemu.BOOT_LIMIT, 1024)
    console = finish(spawn(*guest, "-initrd", "initramfs"), timeout=None).stdout
    run("tar", "-x", "-f", "disk")
    assert Path("status").exists(), console
    assert Path("status").read_text() == "0\n", Path("log").read_text() + console

    assert sorted(Path("ending").read_text().split()) == ["ExecMainStatus=0", "Result=success"]
    assert set(Path("owners").read_text().split()) == {"1000"}
    assert json.loads(Path("status.json").read_text())["fault"] is None
    [thread] = json.loads(Path("snapshot.json").read_text())["threads"]
    assert "alpha" in thread["stack"]
    own = finished_traces("state/main", "*")
    assert len(own) == 2
    [web] = finished_traces("web", "*")
    for trace in *own, web, Trace("group.trace").check(), Trace("saved.trace").check():
        trace.expect_work("alpha")
    # The kernel's names can be read: the timer preempts the busy program.
    assert any("asm_sysvec_apic_timer_interrupt_[k]" in w["stack"] for w in web.of_type("wait"))
