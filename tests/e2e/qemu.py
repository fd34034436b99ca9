"""Debian's kernels in QEMU. `boot` runs guest/init on one, and brings back what that left."""
import lzma
import re
import shutil
import tempfile
from pathlib import Path

import pytest

from harness import BUILD, HERE, finish, need, run, spawn

BOOT_LIMIT = 600


def fetch_package(package):
    """Returns the folder of a Debian package, which is unpacked there and kept for later runs."""
    unpacked = BUILD / "packages" / package
    if not unpacked.exists():
        unpacked.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=unpacked.parent) as scratch:
            finish(spawn("apt-get", "download", package, cwd=scratch), timeout=BOOT_LIMIT)
            run("dpkg", "-x", *Path(scratch).glob("*.deb"), f"{scratch}/tree")
            Path(scratch, "tree").rename(unpacked)
    return unpacked


def fetch_kernel(series):
    """Returns the folder of the series' newest cloud kernel."""
    found = run("apt-cache", "search", "--names-only",
                rf"^linux-image-{re.escape(series)}\.[^ ]*-cloud-amd64$").stdout
    packages = [line.split()[0] for line in found.splitlines()]
    if not packages:
        pytest.skip(f"apt knows no Debian cloud kernel {series}")
    return fetch_package(
        max(packages, key=lambda name: [int(number) for number in re.findall(r"\d+", name)]))


def install(root, programs, folder="bin"):
    """Copies programs into a guest's files, with their libraries."""
    (root / folder).mkdir(parents=True, exist_ok=True)
    for program in programs:
        shutil.copy(program, root / folder)
        for library in re.findall(r"\s(/\S+) \(", run("ldd", program, status=None).stdout):
            run("cp", "--parents", "--dereference", library, root)


def command(kernel, limit, megabytes, options=""):
    """Starts a guest that has the file `disk` as its NVMe drive, and is killed after `limit` s."""
    # Emulation with a thread for each CPU locks up now and then.
    return ["timeout", "-s", "KILL", limit, "qemu-system-x86_64", "-accel", "tcg,thread=single",
            "-cpu", "max", "-smp", 2, "-m", megabytes, "-nic", "none", "-nographic", "-no-reboot",
            "-kernel", next(kernel.glob("boot/vmlinuz-*")),
            "-append", f"console=ttyS0 quiet panic=-1 {options}",
            "-drive", "file=disk,format=raw,if=none,id=disk,cache=unsafe",
            "-device", "nvme,serial=1,drive=disk"]


def make_initramfs(kernel, programs):
    root = Path("root")
    for name in "bin", "dev", "proc", "sys":
        (root / name).mkdir(parents=True)
    shutil.copy(HERE / "guest/init", root)
    install(root, [shutil.which("busybox"), *programs])
    module = next(kernel.rglob("overlay.ko*"))
    unpack = lzma.decompress if module.suffix == ".xz" else bytes
    (root / "overlay.ko").write_bytes(unpack(module.read_bytes()))
    run("sh", "-c", "cd root && find . | cpio -o -H newc --quiet >../initramfs")


def boot(series, programs):
    """Works in the current folder, and returns the folder of results."""
    need("qemu-system-x86_64", "busybox", "cpio", "apt-cache")
    kernel = fetch_kernel(series)
    make_initramfs(kernel, programs)
    with open("disk", "wb") as disk:
        disk.truncate(64 << 20)
    console = finish(spawn(*command(kernel, BOOT_LIMIT, 1024), "-initrd", "initramfs"),
                     timeout=None).stdout
    results = Path("results").absolute()
    results.mkdir()
    run("tar", "-x", "-f", "disk", "-C", results)
    assert (results / "dmesg").exists(), console
    return results
