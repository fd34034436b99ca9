"""Names that symbols alone would get wrong: labels, folded code, long names and generated code."""
import gzip
import re
from collections import Counter
from pathlib import Path

import pytest

from diff_cases import Run, rows
from harness import WORKLOADS, cc, need, ringside, run
from traces import ENOUGH, MAIN, record, user_part
from written import folded

FOLDED = "idle [folded with toil_hard]"
FIRST, STEP = 0x7000000, 0x100000


def leaves(*options):
    """The samples of each innermost user frame, as exports and reports name it."""
    counts = Counter()
    for stack, count in folded(*options).items():
        counts[[name for name in stack.split(";") if not name.endswith("_[k]")][-1]] += count
    return counts


def many_symbols():
    """So many that a small budget has the file's symbols read in pieces."""
    Path("many.s").write_text('.section .note.GNU-stack, ""\n.text\n' + "".join(
        f".type pad_{n}, @function\npad_{n}: ret\n.size pad_{n}, 1\n" for n in range(100000)))
    return "many.s"


def generated_leaves():
    return {name: count for name, count in leaves().items() if name.startswith(("[anon", "memfd"))}


@pytest.mark.parametrize("kernel, functions", [("as_nasm", {"as_nasm"}),
                                               ("as_gas", {"as_gas", "local_helper"})])
def test_labels_are_not_functions(kernel, functions):
    app = cc("app", "labels.c", "labels.S", f"-DKERNEL={kernel}",
             "-Wa,-L", "-Wl,--discard-none")
    symbols = set(re.findall(r'^"?([\w.@]+)"?:', (WORKLOADS / "labels.S").read_text(), re.M))
    assert symbols <= set(run("nm", "--format=just-symbols", app).stdout.split())
    trace = record(app)
    seen = Counter(name for sample in trace.samples for name in user_part(sample)[-1:])
    assert all(seen[function] > ENOUGH for function in functions)
    assert sum(seen[function] for function in functions) > 0.8 * len(trace.samples)
    assert seen.keys() & symbols == functions


def twins(*flags):
    """GCC's own folding would make a copy that the linker no longer finds the same."""
    return cc("app", "twins.c", "-g", "-ffunction-sections", "-fno-ipa-icf", "-Wl,--build-id",
              *flags)


@pytest.mark.parametrize("flags", [
    ["-fuse-ld=lld", "-Wl,--icf=all"], ["-fuse-ld=gold", "-Wl,--icf=all"],
    ["-fuse-ld=mold", "-Wl,--icf=all", "-rdynamic"],
    ["-fuse-ld=bfd", "-fipa-icf", "-DLINKAGE=static"]],
    ids=["lld", "gold", "mold-exported", "gcc"])
def test_folded_code_is_marked(flags):
    need(flags[0].replace("-fuse-ld=", "ld."))
    trace = record(twins(*flags), 200)
    trace.expect(MAIN, FOLDED)
    trace.expect(MAIN, "unique")
    assert not trace.within("idle")


def test_what_mold_folded_is_marked_if_it_kept_the_symbol():
    """mold 1.10 does, and 2.37 keeps only the symbol of the copy that stays."""
    need("ld.mold")
    app = twins("-fuse-ld=mold", "-Wl,--icf=all")
    is_kept = "toil_hard" in run("nm", "--format=just-symbols", app).stdout.split()
    record(app, 200).expect(MAIN, FOLDED if is_kept else "idle")


def test_folded_code_is_marked_in_a_large_file():
    app = twins("-fuse-ld=lld", "-Wl,--icf=all", many_symbols())
    record("--memory", "16M", app, 200).expect(MAIN, FOLDED)


def test_functions_that_rustc_merged_are_marked():
    Path("app.rs").write_text("".join(
        f"#[no_mangle] #[inline(never)] pub fn {name}(n: u64) {{"
        "for i in 0..n { unsafe { std::ptr::read_volatile(&i); } } }\n"
        for name in ("idle", "toil_hard")) + """
        fn main() {
            let count = std::env::args().count() as u64;
            if count > 9 { idle(count) }
            toil_hard(count << 29)
        }""")
    run("rustc", "-O", "-Clink-arg=-fuse-ld=lld", "app.rs")
    assert len(record("./app").within(FOLDED)) > ENOUGH


def test_folded_code_keeps_its_mark_in_every_reader():
    run("clang", "-O2", "-g", "-ffunction-sections", "-fuse-ld=lld", "-Wl,--icf=all,--build-id",
        WORKLOADS / "twins.c", "-o", "app")
    record("./app", 200)
    for options in [], ["--lines"]:
        assert not any("idle" in stack.split(";") for stack in folded(*options))
        assert FOLDED in ringside("report", *options).stdout
        ringside("export", "--format=pprof", "-o", "out.pb.gz", *options)
        assert FOLDED.encode() in gzip.decompress(Path("out.pb.gz").read_bytes())
    assert FOLDED in ringside("diff", "ringside.trace", "ringside.trace", "-n0").stdout

    assert "folded into one" in ringside("export", "-o", "out.afdo").stderr
    profile = Path("out.afdo").read_text()
    assert "\nunique:" in profile and "idle" not in profile


def test_folded_code_is_marked_when_its_names_come_later():
    app = twins("-fuse-ld=lld", "-Wl,--icf=all")
    Path("debug").mkdir()
    run("objcopy", "--only-keep-debug", app, "debug/app.debug")
    run("strip", app)
    assert not record(app, 200).within(FOLDED)
    stacks = folded("--lines", "--debug-dir", "debug")
    assert sum(count for stack, count in stacks.items() if FOLDED in stack.split(";")) > ENOUGH


@pytest.mark.parametrize("is_large", [False, True], ids=["small", "large"])
@pytest.mark.parametrize("count, shown", [
    (150, "store::Row<" + ", ".join(f"store::Field<{n}>" for n in range(150)) + " >::scan"),
    (1500, "store::Row<...>::scan"), (5000, "store::Row<...>")], ids=["whole", "pruned", "cut"])
def test_long_cxx_name(count, shown, is_large):
    app = cc("app", "long_name.cc", f"-DCOUNT={count}", *([many_symbols()] if is_large else []))
    assert max(map(len, run("nm", app).stdout.split())) > 8 * count
    record("--memory", "16M", app).expect(MAIN, shown)


def test_generated_code_goes_by_region_and_keeps_its_addresses():
    trace = record(cc("app", "regions.c"), 2, "together")
    addresses = {name for sample in trace.samples for name in sample["stack"] if "[anon]" in name}
    assert len(addresses) > 20
    regions = generated_leaves()
    assert regions.keys() == {f"[anon]+{FIRST:#x}", f"[anon]+{FIRST + STEP:#x}"}
    assert min(regions.values()) > ENOUGH
    script = ringside("export", "--format=perf-script").stdout
    assert {f"[anon]+0x{address}" for address in re.findall(r"(\w+) \[anon\]", script)} == addresses


def test_a_region_for_each_job_is_one_function():
    trace = record(cc("app", "regions.c"), 40, "apart")
    assert len({sample["pid"] for sample in trace.within("enter")}) > 20
    [count] = generated_leaves().values()
    assert count > ENOUGH


class Regions(Run):
    def map(self, start, size=4096, pid=10, path="[anon]", offset=0):
        module = self.define("module", path=path, build_id="")
        self.event("mapping", pid=pid, module=module, start=start, size=size, offset=offset)
        return self

    def at(self, *addresses):
        for address in addresses:
            self.sample(f"main;[anon]+{address:#x}")
        return self


def test_which_regions_are_one():
    trace = Regions().map(0x1000).map(0x3000).map(0x8000, pid=11).at(0x1004, 0x1008, 0x3004, 0x8004)
    trace.map(0x5000).at(0x5004)  # later, and of the same size
    trace.map(0x10000, size=8192).at(0x11004)
    trace.map(0xf000, size=3 * 4096).at(0xf004)  # grown
    trace.at(0x900004)  # in no mapping
    trace.sample("main;[anon]+0x1100_[j]")  # a function whose start the JIT gave
    trace.save()
    assert generated_leaves() == {"[anon]+0x1000": 4, "[anon]+0x3000": 1, "[anon]+0x10000": 2,
                                  "[anon]+0x*": 1, "[anon]+0x1100_[j]": 1}


def test_a_memfd_goes_by_its_offsets():
    trace = Regions().map(0x70000, path="/memfd:jit", offset=0x2000)
    module = trace.define("module", path="/memfd:jit", build_id="")
    for offset in 0x2004, 0x2008:
        frame = trace.define("frame", module=module, function=offset)
        stack = trace.define("stack", frames=bytes([frame]))
        trace.event("sample", **trace.who(10), stack=stack, weight=1)
        trace.samples += 1
    trace.save()
    assert generated_leaves() == {"memfd:jit+0x2000": 2}


def test_regions_make_few_functions_however_many_there_are():
    trace = Regions().map(FIRST).at(FIRST)
    for number in range(1, 2001):
        trace.map(FIRST + number * STEP * 16, size=4096 * (number + 1))
        trace.at(FIRST + number * STEP * 16 + 4)
    trace.at(FIRST + 8).save()
    regions = generated_leaves()
    assert len(regions) == 17 and regions[f"[anon]+{FIRST:#x}"] == 2
    assert regions["[anon]+0x*"] == 2001 - 16


def test_diff_does_not_tell_regions_apart_by_their_addresses():
    for path, start in ("a", FIRST), ("b", FIRST + STEP):
        Regions().map(start).at(*range(start, start + 900)).sample("main;parse", 100).save(path)
    assert rows() == {"[unmatched in [anon]]": "90.00% 90.00% +0.00 noise",
                      "parse": "10.00% 10.00% +0.00 noise"}
