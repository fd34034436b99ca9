"""Debian's kernels in QEMU. `boot` runs a job of guest/ on one, and brings back what it left."""
import encodings
import linecache
import lzma
import os
import re
import shutil
import tempfile
import zipfile
from pathlib import Path

import pytest

from harness import BUILD, HERE, finish, need, run, spawn, wait_until
from locks import building
from traces import TRACE, Trace

BOOT_LIMIT = 600
# The releases of Debian that have each kernel.
RELEASES = {"5.10": "bullseye", "6.1": "bookworm", "6.12": "trixie", "6.19": "trixie-backports",
            "newest": "stable-backports unstable"}
# The last build of a kernel that its release has since moved on from. Of Debian's verifiers, that
# of 6.19 takes most steps over a bpf_loop. Debian keeps its image, but not its modules.
SUPERSEDED = {"6.19": "6.19.14+deb13"}
CHOSEN = os.environ.get("RINGSIDE_KERNELS", "").split()
SERIES = CHOSEN or [series for series in RELEASES if series not in SUPERSEDED]
VERIFIERS = CHOSEN or list(RELEASES)
# In the order of loading. A kernel may have them built in.
MODULES = ["overlay", "virtio_ring", "virtio", "virtio_pci_modern_dev", "virtio_pci_legacy_dev",
           "virtio_pci", "fuse", "virtiofs"]
# The guest's clock follows its instructions, so a busy host costs it no samples. With several CPUs
# it is far too slow.
OWN_CLOCK = ["-icount", "shift=2,sleep=off"]
COMPLAINT = r".*(?:WARNING:|BUG:|Oops|Kernel panic|rcu.* detected stall).*"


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


def fetch_kernel(series, flavour="cloud-amd64", architecture="amd64"):
    """Returns the folder of the series' kernel, which is kept. A folder stands for itself."""
    if "/" in series:
        return Path(series)
    unpacked = BUILD / "kernels" / f"{series}-{flavour}"
    with building(unpacked):
        if not unpacked.exists():
            if "Label: Debian\n" not in run("apt-get", "indextargets").stdout:
                pytest.skip("apt knows no mirror of Debian")
            package = "-".join(filter(None, ["linux-image", SUPERSEDED.get(series), flavour]))
            finish(spawn(BUILD.parent / "scripts/make-sysroot", "--kernel-of", RELEASES[series],
                         architecture, unpacked, package), timeout=BOOT_LIMIT)
    return unpacked


def image_of(kernel):
    return next(path for path in kernel.rglob("vmlinuz*") if path.is_file())


def install(root, programs, folder="bin"):
    """Copies programs into a guest's files, with their libraries."""
    (root / folder).mkdir(parents=True, exist_ok=True)
    for program in programs:
        shutil.copy(program, root / folder)
        for library in re.findall(r"\s(/\S+) \(", run("ldd", program, status=None).stdout):
            run("cp", "--parents", "--dereference", library, root)


def python():
    """The files that let a guest run `python3 -S`. guest/init points it to them."""
    with zipfile.ZipFile("python.zip", "w") as library:
        for name in "__init__", "aliases", "ascii", "utf_8":
            library.write(Path(encodings.__file__).with_stem(name), f"encodings/{name}.py")
        # From Python 3.13 on, -c imports it.
        library.write(linecache.__file__, "linecache.py")
    return ["/usr/bin/python3", "python.zip"]


def command(kernel, limit, megabytes, options=""):
    """
    Starts a guest that has the file `disk` as its NVMe drive, and is killed after `limit` s. Any
    warning from its kernel ends it at once.
    """
    # Emulation with a thread for each CPU locks up now and then.
    return ["timeout", "-s", "KILL", limit, "qemu-system-x86_64", "-accel", "tcg,thread=single",
            "-cpu", "max", "-smp", 2, "-m", megabytes, "-nic", "none", "-nographic", "-no-reboot",
            "-kernel", image_of(kernel),
            "-append", f"console=ttyS0 quiet panic=-1 panic_on_warn=1 oops=panic {options}",
            "-drive", "file=disk,format=raw,if=none,id=disk,cache=unsafe",
            "-device", "nvme,serial=1,drive=disk"]


def make_initramfs(kernel, job, programs):
    root = Path("root")
    for name in "bin", "dev", "proc", "sys", "results", "modules":
        (root / name).mkdir(parents=True)
    shutil.copy(HERE / "guest/init", root)
    shutil.copy(HERE / f"guest/{job}.sh", root / "job")
    install(root, [shutil.which("busybox"), *programs])
    for index, name in enumerate(MODULES):
        for module in kernel.rglob(f"{name}.ko*"):
            unpack = lzma.decompress if module.suffix == ".xz" else bytes
            (root / f"modules/{index}-{name}.ko").write_bytes(unpack(module.read_bytes()))
    run("sh", "-c", "cd root && find . | cpio -o -H newc --quiet >../initramfs")


def boot(series, job, programs, *machine, options="", limit=BOOT_LIMIT, megabytes=1024):
    """Works in the current folder, and returns the folder of results. `machine` is for QEMU."""
    need("qemu-system-x86_64", "busybox", "cpio", "apt-cache")
    kernel = fetch_kernel(series)
    make_initramfs(kernel, job, programs)
    with open("disk", "wb") as disk:
        disk.truncate(256 << 20)
    options += " mitigations=off cryptomgr.notests"
    guest = spawn(*command(kernel, limit, megabytes, options), "-initrd", "initramfs", *machine)
    console = finish(guest, status=None, timeout=None)
    results = Path("results").absolute()
    results.mkdir()
    run("tar", "-x", "-f", "disk", "-C", results)
    assert (results / "dmesg").exists(), console.stdout + console.stderr
    assert not re.findall(COMPLAINT, (results / "dmesg").read_text())
    return results


def load(results, name, warning=""):
    """The trace of a scenario that went well, and printed only `warning`, a regular expression."""
    messages = (results / name / "stderr").read_text()
    assert (results / name / "status").read_text() == "0\n", messages
    assert re.fullmatch(warning, messages), messages
    return Trace(results / name / TRACE).check()


def run_on_host_files(series, folder, script, *machine, limit):
    """
    Runs shell text in a guest that sees the host's root file system and `folder`, read-only.
    Returns its status and its output; it may also leave files in /run/results.
    """
    server = next(filter(os.path.exists, ["/usr/libexec/virtiofsd", "/usr/lib/qemu/virtiofsd"]), "")
    if not server:
        pytest.skip("virtiofsd is not installed")
    Path("script").write_text(f"#!/bin/sh\ncd '{folder}'\n{script}\n")
    Path("script").chmod(0o755)
    Path("folder").write_text(str(folder))
    Path("shared").mkdir()
    # It locks a file in /run that is named after its socket.
    spawn("unshare", "--mount", "--propagation=private", "sh", "-ec",
          'mount -o bind,ro / shared; mount -o bind,ro "$1" "shared$1"; mount -t tmpfs none /run; '
          'exec "$2" --socket-path=socket -o source="$PWD/shared" -o cache=always',
          "-", folder, server)
    wait_until(Path("socket").exists, "virtiofsd")
    results = boot(series, "host_files", ["script", "folder"], *machine,
                   "-object", "memory-backend-memfd,id=memory,size=3G,share=on",
                   "-numa", "node,memdev=memory", "-chardev", "socket,id=files,path=socket",
                   "-device", "vhost-user-fs-pci,chardev=files,tag=host",
                   limit=limit, megabytes=3072)
    return int((results / "status").read_text()), (results / "output").read_text(errors="replace")
