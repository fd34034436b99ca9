"""Builds programs for arm64, and runs shell scripts on Debian's arm64 kernels in QEMU."""
import lzma
import shutil
from pathlib import Path

import qemu
from harness import BUILD, CFLAGS, HERE, WORKLOADS, finish, need, run, spawn

HOME = BUILD / "arm64"
SYSROOT = HOME / "sysroot"
COMPILER = "aarch64-linux-gnu-gcc"
# The series and the flavour of each. 5.10 is below the floor.
KERNELS = {"5.10": ("5.10", "cloud-arm64"), "6.1": ("6.1", "cloud-arm64"),
           "6.12-16k": ("6.12", "arm64-16k")}
PACKAGES = ["busybox-static", "libc6-dbg", "python3", "libstdc++6"]
JIT_PACKAGES = ["nodejs", "openjdk-17-jre-headless"]
BOOT_LIMIT = 2400


def unpacked(name, *packages):
    """Returns a folder of Debian's packages, which is kept for later runs."""
    if not (HOME / name).exists():
        finish(spawn(BUILD.parent / "scripts/make-sysroot", "arm64", HOME / name, *packages),
               timeout=BOOT_LIMIT)
    return HOME / name


def make(name):
    """Cross-builds one file of build/arm64/, and returns it."""
    finish(spawn("make", "-C", BUILD.parent, "CROSS=arm64", f"build/arm64/{name}"),
           timeout=BOOT_LIMIT)
    return HOME / name


def cc(output, *arguments):
    words = [WORKLOADS / word if word.endswith((".c", ".S")) else word for word in arguments]
    flags = [flag for flag in CFLAGS if not flag.startswith("-fcf-protection")]
    run(COMPILER, f"--sysroot={SYSROOT}", *flags, *words, "-o", output)


def copy_libraries(program, root):
    """Those of the sysroot that it needs, and that they need."""
    listing = run("readelf", "--dynamic", program).stdout
    for name in (line.split("[")[1][:-1] for line in listing.splitlines() if "(NEEDED)" in line):
        library = next(SYSROOT.glob(f"**/aarch64-linux-gnu/{name}"))
        if not (root / library.relative_to(SYSROOT)).exists():
            shutil.copy(library, root / library.relative_to(SYSROOT))
            copy_libraries(library, root)


def make_initramfs(kernel, files, scenarios, jits):
    root = Path("root")
    programs = unpacked("jits", *PACKAGES, *JIT_PACKAGES) if jits else unpacked("base", *PACKAGES)
    run("cp", "-a", programs, root)
    for name in "doc", "man", "locale":
        shutil.rmtree(root / "usr/share" / name, ignore_errors=True)
    for name in "dev", "proc", "sys", "tmp", "scenarios":
        (root / name).mkdir(exist_ok=True)
    shutil.copy(HERE / "guest/arm64", root / "init")
    run("cp", "-a", files, root / "work")
    run("aarch64-linux-gnu-strip", "--strip-debug", "-o", root / "work/ringside", HOME / "ringside")
    for program in HOME / "ringside", *root.glob("work/*_test"):
        copy_libraries(program, root)
    for name, script in scenarios.items():
        (root / "scenarios" / name).write_text(script)
    has_nvme = "CONFIG_BLK_DEV_NVME=y" in next(kernel.glob("boot/config-*")).read_text()
    if not has_nvme:
        module = next(kernel.rglob("virtio_blk.ko.xz"))
        (root / "virtio_blk.ko").write_bytes(lzma.decompress(module.read_bytes()))
    run("sh", "-c", "cd root && find . | cpio -o -H newc --quiet >../initramfs && rm -r ../root")
    return "nvme" if has_nvme else "virtio-blk-pci"


def boot(series, files, scenarios, jits=False):
    """
    Works in the current folder, and returns the folder of results. The guest has the folder `files`
    as /work, and runs each script of `scenarios` in the results' folder of that name.
    """
    need("qemu-system-aarch64", "cpio")
    kernel = qemu.fetch_kernel(*KERNELS[series], "arm64")
    drive = make_initramfs(kernel, files, scenarios, jits)
    with open("disk", "wb") as disk:
        disk.truncate(256 << 20)
    # The guest's clock counts instructions, so a busy host changes nothing, and a sample can fall
    # on any instruction. Signatures by Arm's own cipher would take most of the emulator's time.
    with open("console", "w") as console:
        finish(spawn("timeout", "-s", "KILL", BOOT_LIMIT, "qemu-system-aarch64", "-machine", "virt",
                     "-accel", "tcg,thread=single", "-cpu", "max,pauth-impdef=on", "-smp", 2,
                     "-icount", "shift=2,sleep=off",
                     "-m", 3072, "-nic", "none", "-nographic", "-no-reboot",
                     "-kernel", qemu.image_of(kernel), "-initrd", "initramfs",
                     "-append", "console=ttyAMA0 quiet panic=-1",
                     "-drive", "file=disk,format=raw,if=none,id=disk,cache=unsafe",
                     "-device", f"{drive},serial=1,drive=disk", stdout=console), timeout=None)
    Path("initramfs").unlink()
    results = Path("results").absolute()
    results.mkdir()
    run("tar", "-x", "-f", "disk", "-C", results)
    assert (results / "dmesg").exists(), Path("console").read_text()
    return results
