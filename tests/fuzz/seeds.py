"""Makes a target's first inputs, by hand and from programs built here: seeds.py TARGET FOLDER."""
import json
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
WINDOWS_UNWIND = b"\1\x08\3\x05\x08\x03\x05\x32\x01\x50"
SOURCE = """
int puts(const char *);
__attribute__((noipa)) static int leaf(volatile char *p) { return *p; }
__attribute__((noipa)) int framed(int n) { return leaf(__builtin_alloca(n)) + 1; }
__attribute__((noipa)) int aligned(int n)
{ _Alignas(64) char c[8]; return n ? leaf(c) + leaf(__builtin_alloca(n)) : 0; }
int exported(int a, int b) { return a ? framed(a) * aligned(b) + a : puts("") + b; }
"""
# One function with an inlined call, as Go 1.20 lays it out: a real table is too large to mutate.
GO_SOURCE = """
.text
code: .fill 32, 1, 0x90
.section .go.buildinfo, "aw"
.quad 0
.section .note.go.buildid, "a", @note
.long 4, 4, 4
.ascii "Go\\0\\0a/bc"
.section .gopclntab, "a"
head: .long 0xfffffff1, 0x08010000
.quad 1, 0, 0, names - head, 0, 0, values - head, functions - head
names: .asciz "runtime.systemstack", "main.inlined"
units: .long 0
files: .asciz "main.go"
values: .byte 0, 2, 4, 32, 20, 31, 8, 0, 2, 32, 0, 22, 16, 4, 16, 0, 0, 16, 2, 16, 0
functions: .long 0, 12, 32, 0, 0, 0, 0, 1, 8, 11, 3, 0, 9, 0x04000000, 0, 0, 16, -1, -1, -1, 0
end: .long 0, 20, 1, 11
.section .noptrdata, "aw"
.quad head, names, units - names, units - names, units, 1, 1, files, 8, 8
.quad values, 21, 21, functions, end - functions, end - functions, functions, 2, 2, 0, 0, 0, code
.fill 17, 8, 0
.quad end, 0, 0, 0, 0, 0
"""
PYTHON_SOURCE = """
__attribute__((section(".PyRuntime"))) long _PyRuntime[100] = {TABLE};
const long VERSION_NAME = VERSION;
const char tag[] = "cpython-310";
long _PyEval_EvalFrameDefault(void) { return _PyRuntime[9]; }
"""
PERL_SOURCE = """
const char PL_revision = 5, PL_version = 36, PL_bincompat_options[] = " USE_64_BIT_INT" OPTIONS;
long *PL_curinterp, PL_thr_key, PL_op, PL_curcop, PL_curstackinfo, PL_top_env;
long Perl_cxinc(long *perl) { return perl[28]; }
long Perl_call_sv(long *perl) { return perl[95]; }
long Perl_runops_standard(void) { return PL_op + PL_curcop + *PL_curinterp; }
"""
RUBY_SOURCE = r"""
const char ruby_description[128] = "ruby 3.3.1 (2024-04-23)";
__thread long ruby_current_ec;
__attribute__((used)) static long symbols[3] = {241};
__attribute__((noipa)) static void core(void)
{ asm(".rept 40; jmp *%rax; .endr; .fill 8192, 1, 0x90"); }
__attribute__((noipa)) static long exec(void) { core(); return ruby_current_ec; }
long rb_yield(void) { return exec() + 1; }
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
    # A realigned frame, a thread's root, a jump table, a loop that probes, and an exception's end.
    for code in ("53 4889e3 4881e400f0ffff 48ffcf 75fb 4889dc 5b c3",
                 "0f05 85c0 750d 31ed 5f 41ffd1 89c7 b03c 0f05 f4 c3",
                 "53 4801c8 ffe0 52 5a ebf8 5b c3", "4881ec00100000 4c39dc 75f4 c5f877 c3",
                 "ffd0 ffd0 4889cc 59 ffe1"):
        for pc in (0x1000, 0x1004, 0x4004):
            for data in (b"", debug_frame(b""), debug_frame(b"\x41\x0e\x20\x80\4\x81\3\x86\2")):
                yield parts(choices(pc), b"", data, bytes.fromhex(code), b"", stack)
    for moment in range(9):
        probes = struct.pack("<QHBBHH", 0, 0x4000, moment, 1, 0x8008, 0x1025)
        for pc in (0x1001, 0x4000):
            yield parts(choices(pc) + probes, b"", b"", b"\xcc\x5b\xc3", b"", stack)
    for pc in (0x4000, 0x4008):
        yield parts(choices(pc), b"", b"", b"\x41\x5c\x5d\xc3" + bytes(8), WINDOWS_UNWIND, stack)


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
    yield made_by(f"gcc {SMALL} -shared -Wa,-L -Wl,--discard-none "
                  f"{ROOT}/tests/e2e/workloads/labels.S -o out")
    yield made_by(f"{build} -ffunction-sections -fuse-ld=lld -Wl,--icf=all")
    image = made_by(build)
    yield image[:40] + bytes(8) + image[48:60] + bytes(4) + image[64:]
    yield made_by("objcopy --only-keep-debug out debug; xz -kf0 debug; strip out; objcopy "
                  "--add-gnu-debuglink=debug --add-section .gnu_debugdata=debug.xz out")
    yield pe_file()


def pe_file():
    optional = struct.pack("<H134xII", 0x20b, 0x1000, 24)
    head = b"MZ".ljust(60, b"\0") + struct.pack("<I4s2xH12xH2x", 64, b"PE", 1, len(optional))
    head += optional + struct.pack("<12xIII16x", 0x1000, 0x200, 0x140)
    functions = struct.pack("<6I", 0x1000, 0x1080, 0x1018, 0x1080, 0x1200, 0)
    return head.ljust(0x140, b"\0") + functions + WINDOWS_UNWIND + bytes(32)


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


def words(*numbers):
    return struct.pack(f"<{len(numbers)}Q", *numbers)


def library(size, exports, fill):
    """Its exports are places in one block, for which `fill` gives the contents by offset."""
    Path("block.s").write_text(f".text\nblock: .ascii \"BLOCK\"\n.zero {size}\n" + "".join(
        f".globl {name}\n{name} = block + {at}\n" for name, at in exports.items()))
    image = bytearray(made_by(f"gcc {SMALL} -s -shared block.s -o out"))
    start = image.index(b"BLOCK")
    for at, data in fill(start).items():
        image[start + at:start + at + len(data)] = data
    return bytes(image)


def nettrace(provider, events):
    def add(name, body):
        nonlocal data
        data += b"\5\5\1" + struct.pack("<III", 2, 2, len(name)) + name + b"\6"
        if name != b"Trace":
            body = struct.pack("<HH16x", 20, 1) + body
            data += struct.pack("<I", len(body)) + bytes(-len(data) % 4)
        data += body + b"\6"

    data = b"Nettrace\x14\0\0\0!FastSerialization.1"
    add(b"Trace", bytes(48))
    kinds = sorted({kind for kind, _ in events})
    described = [struct.pack("<I", number + 1) + wide(provider) + struct.pack("<I", kind)
                 for number, kind in enumerate(kinds)]
    add(b"MetadataBlock", b"".join(bytes([128, 0, len(each)]) + each for each in described))
    add(b"EventBlock", b"".join(bytes([197, kinds.index(kind) + 1, 7, 1, len(payload)]) + payload
                                for kind, payload in events))
    return b"DOTNET_IPC_V1\0" + struct.pack("<HHHQ", 28, 0xff, 0, 1) + data + b"\1"


def wide(text):
    return (text + "\0").encode("utf-16-le")


def dotnet():
    def numbers(*values):
        return struct.pack(f"<{len(values)}I", *values)

    method = words(0, 0, 0x20000) + numbers(64, 0, 0) + wide("App") + wide("Run\U0001f600")
    runtime = "Microsoft-Windows-DotNETRuntime"
    yield b"\2" + nettrace(runtime, [(143, method), (159, words(0) + wide("A") * 3 + words(9))])
    yield b"\2" + nettrace(runtime + "Rundown", [(144, method)])
    yield b"\3" + nettrace("System.Threading.Tasks.TplEventSource", [
        (14, numbers(1) + wide("Async: <Inner>d__1")), (10, numbers(0, 0, 9, 0, 1)),
        (14, numbers(2) + wide("Async: <Outer>d__2")), (10, numbers(0, 0, 1, 0, 2)),
        (17, numbers(1, 2)), (15, numbers(1, 1)), (18, numbers(2)), (17, numbers(2, 2)),
        (15, numbers(2, 3)), (18, numbers(2))])
    header = bytes(32) + numbers(1, 0x40, 0x60, 0x60)
    jitted = header.ljust(0x38, b"\0") + words(1 << 32) + bytes(32) + WINDOWS_UNWIND
    yield b"\4" + parts(struct.pack("<3H", 0x48, 0x50, 0x64), jitted)
    yield b"\4" + parts(struct.pack("<2H", 0x148, 0x150), pe_file())
    types = b'"RealCodeHeader":{"NumUnwindInfos":32,"UnwindInfos":[36]}'
    yield b"\4" + parts(b"", library(96, {"DotNetRuntimeContractDescriptor": 0}, lambda at: {
        0: b"DNCCDAC\0" + words(len(types) << 32, at + 24) + types}))


def runtimes():
    yield b"\0" + parts("20000 40 JS:~main a.js:1\n0x20020 0x40 int A.b(", ")\r\nmore\n20000 8 \n")
    yield b"\1" + parts(struct.pack("<III20xQ", 0x4a695444, 1, 40, 0),
                        struct.pack("<IIQ16x3Q", 0, 61, 1, 0x20000, 64, 0) + b"main\0",
                        struct.pack("<IIQ16x4Q", 1, 64, 2, 0x20000, 0x30000, 64, 0))
    yield from dotnet()


def interpreter_file():
    def built(source, flags):
        Path("interpreter.c").write_text(source)
        return made_by(f"gcc -O1 -fPIC {SMALL} -s -shared {flags} interpreter.c -o out")

    for minor in range(9, 16):
        version = 0x30000f0 | minor << 16
        table = [int.from_bytes(b"xdebugpy", "little"), version, 0, *range(16, 792, 8)]
        table = ",".join(map(str, table)) if minor >= 13 else "1"
        name = "Py_Version" if minor >= 11 else "unused"
        yield built(PYTHON_SOURCE, f"-DTABLE={table} -DVERSION={version} -DVERSION_NAME={name}")
    for options in ("", " MULTIPLICITY USE_ITHREADS USE_LONG_DOUBLE"):
        yield built(PERL_SOURCE, f"""-DOPTIONS='"{options}"'""")
    for flags in ("", "-mtls-dialect=gnu2", "-ftls-model=initial-exec"):
        yield built(RUBY_SOURCE, flags)


def go_file():
    Path("main.go").write_text("package main\nfunc main() {}\n")
    program = ROOT / "build/fuzz/runs/go_file/program"
    subprocess.run(["go", "build", "-ldflags=-s", "-o", program, "main.go"], check=True)
    for number in range(400):
        yield struct.pack("<HHB", number, number % 7 * 4, 0xff)


def control():
    options = {"event": "cpu-clock", "frequency": 99, "unwind": "fp", "off_cpu": True,
               "async": True, "async_events": "tasks,frames,labels"}
    plan = {"output": "/a", "save_dir": "/b", "save_on_signal": False, **dict.fromkeys(
        "duration memory uid gid rotate rotate_size retain retain_size keep save_above save_after "
        "cool_down".split(), 200_000_000)}
    for request in ({"verb": "start", "name": "a", "options": {"pids": [1, 2], **options, **plan}},
                    {"verb": "start", "name": "a", "options": {"command": "\u00e9", "all": True}},
                    {"verb": "set", "name": "a", "options": {"cgroup": "/a", "period": 5}},
                    {"verb": "stream", "name": "a", "duration": 1, "every": 2},
                    {"verb": "suspend", "pid": 1, "lease": 1}, {"verb": "status", "timeout": 1}):
        yield json.dumps({"version": 1, **request}).encode() + b"\n"
    yield b"[::1]:80"


def tasks():
    def events(*each):
        return b"".join(bytes([kind, len(fields), *fields]) for kind, *fields in each)

    names = b"\1\0\0\0serve\0a.c\0\0\0" + b"\2\0\0\0query\0b.c\0"
    first = events((1, 1), (3, 1, 1, 1, 0, 1, 1), (4, 1, 0, 1, 8, 8, 1, 1, *b"a=b\n"),
                   (6, 1, 8, 1, 2, 2), (8, 1, 120, 1, 1), (12, 1, *b"c=d\n"), (5, 1, 1, 1))
    second = events((1, 9), (4, 1, 1, 1, 8, 0, 0, 2, 1, 2), (11, 1, 0, 1, *b"e=f\n"),
                    (10, 1, 0, 1, 2), (2, 1))
    for choice in (0, 1, 5, 33):
        yield parts(names, b"\0\xff" + first, bytes([choice, 255]) + second)


def trace():
    source = (ROOT / "user/trace/records.h").read_text().replace("\\\n", "")
    types = {name: (int(number), re.findall(r"F\(s, (\w+), (\w+)\)", re.search(
        rf"#define TRACE_{name.upper()}_FIELDS.*", source)[0]))
        for number, name in re.findall(r"T\( ?(\d+), \d+, (\w+),", source)}

    def uleb(value):
        return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + uleb(value >> 7)

    def record(name, delta=None, /, **values):
        """Numbers that are not given are 1, and texts are `app`."""
        number, fields = types[name]
        body = b"".join(uleb(values.get(field, 1)) if kind in ("UINT", "FLAG") else
                        uleb(len(text := values.get(field, b"app"))) + text
                        for kind, field in fields)
        head = uleb(number << 2) if delta is None else uleb(number << 2 | 1) + uleb(delta)
        return head + uleb(len(body)) + body

    start = record("start", 0, event=b"cpu-clock", recording=b"") + record("clock", 0, utc=10**18)
    defined = (record("string", text=b"main") + record("module", path=b"/bin/app")
               + record("frame", kind=0) + record("frame", kind=2, name=0)
               + record("stack", parent=0, frames=b"\1\2\1"))
    named = record("process", 0, pod=b"web", namespace=b"shop") + record("thread", 0)
    busy = b"".join(record(name, 10**7, stack=stack, labels=b"a=b\n", blocked=10**6, interrupt=0,
                           event=stack - 2)
                    for name in ("sample", "wait", "task_span") for stack in (2, 3))
    others = b"".join(record(name, 9) for name, (number, _) in types.items()
                      if number > 7 and name not in ("process", "index", "totals", "recap", "gap"))
    recap = record("recap", frames=3, stacks=4, names=2)
    footer = record("index", offset=69, first=10**9, last=5 * 10**9) + record("totals")
    declared = b"".join(record("measure", 0, name=name, unit=unit, sum=rule, event=number,
                               event_name=event) for name, unit, rule, number, event in (
        (b"cpu", b"nanoseconds", 0, 0, b"cpu-clock"), (b"faults", b"count", 0, 1, b"faults"),
        (b"off-cpu", b"nanoseconds", 1, 0, b""), (b"wall", b"nanoseconds", 2, 0, b"")))
    first = b"\1\1" + start + defined + named + busy
    for command in range(22):
        choice = bytes([command, 1])
        yield parts(choice, b"\1\1" + start + declared + defined + named + busy)
        yield parts(choice, first + others, b"\1\3" + defined + busy, b"\2\0" + footer)
        yield parts(choice, first, b"\x10\2", b"\0\3" + recap + defined + busy, b"\0\4" + busy)
        yield parts(choice, first, b"\2\0" + footer, b"\x81\5" + first[2:])
    manifest = b"\1\1\6string\2\4text\1\3new\0\x63\1\1x\0"
    yield parts(b"\0", b"\4\0" + manifest, first, b"\x20\0RSCK" + bytes(44), b"\0\2" + busy)


def ranges():
    spans = b"".join(struct.pack("<3Q", start * 10**9, 7200 * 10**9, utc * 10**9)
                     for start, utc in ((1, 1792886400), (9000, 1792886000), (90000, 1792886000)))
    for edges in (("02:31", "2:36:10.5 am"), ("Sun Oct 25 02:31:10 CEST 2026", "-5m"),
                  ("@1792886500.25", "[25/Oct/2026:03:31:10 +0100]"), ("1.5", "Oct 26 03:00"),
                  ("20261025T013110Z", "yesterday 23:58"), ("5 min ago", "")):
        yield parts(*edges, spans)


TARGETS = {"async": tasks, "binary": binary, "control": control, "runtimes": runtimes, "text": text,
           "trace": trace, "unwind": unwind, "interpreter_file": interpreter_file,
           "go_file": go_file, "range": ranges}


def main(target, folder):
    folder = Path(folder).resolve()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        for number, seed in enumerate(TARGETS.get(target, list)()):
            (folder / f"seed-{number}").write_bytes(seed)


if __name__ == "__main__":
    main(*sys.argv[1:])
