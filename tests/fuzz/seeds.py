"""Makes a target's first inputs, by hand and from programs built here: seeds.py TARGET FOLDER."""
import os
import re
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
MARK = b"\xfe|\xfd|"
SMALL = "-nostdlib -Wl,-z,noseparate-code,-z,max-page-size=16,-z,norelro"
SOURCE = """
int puts(const char *);
__attribute__((noipa)) static int leaf(volatile char *p) { return *p; }
__attribute__((noipa)) int framed(int n) { return leaf(__builtin_alloca(n)) + 1; }
__attribute__((noipa)) int aligned(int n)
{ _Alignas(64) char c[8]; return n ? leaf(c) + leaf(__builtin_alloca(n)) : 0; }
int exported(int a, int b) { return a ? framed(a) * aligned(b) + a : puts("") + b; }
"""
# One function, in the layout of Go 1.20: a real program's table is too large to mutate.
GO_SOURCE = """
.text
code: .fill 32, 1, 0x90
.section .go.buildinfo, "aw"
.quad 0
.section .gopclntab, "a"
head: .long 0xfffffff1, 0x08010000
.quad 1, 0, 0, names - head, 0, 0, values - head, functions - head
names: .asciz "runtime.systemstack"
values: .byte 0, 2, 4, 32, 20, 31, 8, 0
functions: .long 0, 12, 32, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0
end:
.section .noptrdata, "aw"
.quad head, names, values - names, values - names, 0, 0, 0, 0, 0, 0
.quad values, 8, 8, functions, end - functions, end - functions, functions, 2, 2, 0, 0, 0, code
"""


def parts(*all_parts):
    return MARK.join(part.encode() if isinstance(part, str) else part for part in all_parts)


def made_by(command, name="out"):
    Path("source.c").write_text(SOURCE)
    subprocess.run(command, shell=True, check=True)
    return Path(name).read_bytes()


def unwind():
    def section(name):
        return made_by(f"objcopy --dump-section {name}=out linked")

    def debug_frame(program):
        common = b"\xff\xff\xff\xff\1\0\1\x78\x10\x0c\7\x08\x90\1"
        entry = struct.pack("<IQQ", 0, 0x1000, 0x100) + program
        return b"".join(struct.pack("<I", len(each)) + each for each in (common, entry))

    def choices(pc, symbol_size=0):
        return struct.pack("<BBBHHH15H", symbol_size, 1, 0, 0x8078, pc, 0x8000, *[0x8010] * 15)

    stack = struct.pack("<16H", *[0x8020, 0x101a, 0x8030, 0x1025, 0x4010, 0x1055, 0, 0x1070] * 2)
    for flags in ("-O2", "-O0 -fexceptions", "-O2 -g -fno-asynchronous-unwind-tables"):
        made_by(f"gcc {flags} source.c -o linked -nostdlib -no-pie -Wl,-e,0,--defsym=puts=0x1000,"
                "-Ttext=0x1000,--section-start=.eh_frame=0x2000,--no-check-sections", "linked")
        code = section(".text")
        data = [b"", section(".debug_frame")] if "-g" in flags else [section(".eh_frame"), b""]
        for pc in range(0x1000, 0x1000 + len(code), 13):
            yield parts(choices(pc), *data, code, b"", stack)
            yield parts(choices(pc, pc % 2 * 16), b"", b"", code, b"", stack)
    for program in (b"\x41\x0e\x10\x86\x02\x44\x0a\x0e\x08\xc6\x41\x0b",
                    b"\x0f\x03\x77\x08\x06\x10\x06\x02\x77\x00\x02\x04\x09\x10\x03",
                    b"\x0f\x0b\x77\x08\x80\x00\x3f\x1a\x3b\x2a\x33\x24\x22"):
        yield parts(choices(0x1008), b"", debug_frame(program), b"", b"", stack)
    for pc in (0x4000, 0x4008):
        yield parts(choices(pc), b"", b"", b"\x41\x5c\x5d\xc3" + bytes(8),
                    b"\1\x08\3\x05\x08\x03\x05\x32\x01\x50", stack)


def binary():
    Path("go.s").write_text(GO_SOURCE)
    yield made_by(f"gcc {SMALL} -static -Wl,-e,0 go.s -o out")
    yield made_by(f"gcc {SMALL} -shared go.s -o out")
    build = f"gcc -O1 {SMALL} -shared source.c -o out"
    debug_frame = "-g1 -fno-asynchronous-unwind-tables"
    for flags in ("", "-s", "-fcf-protection -Wl,-z,ibtplt,-z,now", f"{debug_frame} -gz",
                  f"{debug_frame} -gz=zlib-gnu",
                  f"{debug_frame} -Wl,--compress-debug-sections=zstd"):
        yield made_by(f"{build} {flags}")
    image = made_by(build)
    yield image[:40] + bytes(8) + image[48:60] + bytes(4) + image[64:]
    yield made_by("objcopy --only-keep-debug out debug; xz -kf0 debug; strip out; objcopy "
                  "--add-gnu-debuglink=debug --add-section .gnu_debugdata=debug.xz out")
    optional = struct.pack("<H134xII", 0x20b, 0x1000, 24)
    head = b"MZ".ljust(60, b"\0") + struct.pack("<I4s2xH12xH2x", 64, b"PE", 1, len(optional))
    head += optional + struct.pack("<12xIII16x", 0x1000, 0x200, 0x140)
    yield head.ljust(0x140, b"\0") + struct.pack("<6I", 0x1000, 0x1080, 0x1000, 0x1080, 0x1200, 0)


def text():
    yield b"\0" + parts(struct.pack("<4H", 0x1001, 0x1011, 0x2001, 0x20f0),
                        "1000 T _stext\n1000 t start\n1010 t __pfx_f\n1020 D data\n"
                        "2000 t work\t[disk]\n3000 t bpf_prog_1\t[bpf]\n",
                        "disk 128 0 - Live 0x2000\n")
    yield b"\1" + b"1000-2000 r-xp 00001000 08:01 42    /bin/a b\n3000-4000 rw-p 0 00:00 0\n"
    yield b"\2" + parts("Name:\ta\nState:\tS\nTgid:\t7\nPPid:\t1\nTracerPid:\t0\n",
                        "7 (a) b) S 1 7 7 0 -1 2097152 0\n")
    uid = "0123456789abcdef" * 2
    yield b"\3" + parts(f"/kubepods/pod{uid}/cri-containerd-{uid * 2}.scope",
                        f"1 2 8:1 /pods/{uid}/containers/web/1f /dev/termination-log rw\n")
    Path("names.cc").write_text("""#include <functional>
        #include <map>
        #include <string>
        std::function<int()> f(std::map<std::string, int> m) { return [=] { return m.at(""); }; }
        """)
    names = re.findall(rb"_Z\w+", made_by("g++ -c names.cc && nm names.o > out"))[::4]
    for name in names + [b"_ZN3app4main17h0123456789abcdefE", b"_RNvCs1_3app4main",
                         b"_RINvCs1_3app3runFG0_RL1_hEuEB2_", b"_RNvCs1_3appu7caf_dma"]:
        yield b"\4" + name
    for number in ("12", "1.5MiB", "250us", "0-3,8\n", "caf\u00e9\u2028"):
        yield b"\5" + number.encode()


def main(target, folder):
    folder = Path(folder).resolve()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        for number, seed in enumerate(globals()[target]()):
            (folder / f"seed-{number}").write_bytes(seed)


if __name__ == "__main__":
    main(*sys.argv[1:])
