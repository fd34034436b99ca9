"""Sample profiles for clang and rustc, as LLVM reads and applies them."""
import json
import os
import re
import shutil
from collections import Counter
from pathlib import Path

import pytest

from harness import WORKLOADS, library, need, ringside, run
from traces import record
from written import written

C = WORKLOADS / "guided/calls.c"
RUST = WORKLOADS / "guided/calls.rs"
FOR_PROFILING = ["-gline-tables-only", "-fdebug-info-for-profiling"]
MILLIONS = 40


def oldest(tool):
    """Of the machine's own release, or else whichever is the default."""
    return min(map(str, Path("/usr/bin").glob(f"{tool}-[1-9][0-9]")), default=tool)


def build(*flags, compiler="clang", output="app", source=C):
    run(compiler, "-O2", "-Wl,--build-id", *flags, source, "-o", output)
    return f"./{output}"


def export(*options, status=0):
    return ringside("export", "-o", "out.afdo", *options, status=status).stderr


def read(path="out.afdo"):
    """
    The counts by function, line, inlined function, line and so on, with the rest of a line's or a
    function's words. It is read from what llvm-profdata writes back.
    """
    text = run("llvm-profdata", "merge", "--sample", "--text", path, "-o", "-").stdout
    entries, within = {}, []
    for line in text.splitlines():
        depth = len(line) - len(line.lstrip())
        place, _, rest = line.strip().rpartition(": ")
        if rest[0].isdigit():
            count, *targets = rest.split()
            entries[*within[depth - 1], place] = int(count), dict(
                (name, int(count)) for name, count in (each.split(":") for each in targets))
            continue
        name, *counts = rest.split(":")
        within[depth:] = [(*within[depth - 1], place, name) if depth else (name,)]
        entries[within[depth]] = tuple(map(int, counts))
    return entries


def functions():
    return {key[0] for key in read()}


def line_of(source, text):
    return next(number for number, line in enumerate(source.read_text().splitlines(), 1)
                if text in line)


def applied(remarks, source):
    """The highest count that the compiler found for each line."""
    counts = Counter()
    for line, count in re.findall(rf"{source.name}:(\d+):\d+.* Applied (\d+) samples", remarks):
        counts[int(line)] = max(counts[int(line)], int(count))
    return counts


def expect_samples_applied(remarks):
    """
    Clang warns of a function that has over a tenth of its samples left over. It has nothing to
    apply a prologue's samples to, and a single one there can be all that `rare` has.
    """
    in_prologue = sum(value[0] for key, value in read().items()
                      if "rare" in key[0] and key[1:] == ("1",))
    for warning in re.findall("warning: .*", remarks):
        found = re.search(rf":{line_of(C, 'unsigned rare')}: (\d+) of (\d+) available", warning)
        assert found and int(found[2]) - int(found[1]) == in_prologue, warning


@pytest.mark.parametrize("language", ["c", "c++"])
@pytest.mark.parametrize("version", ["oldest", "19"])
def test_clang_applies_it(version, language):
    compiler = oldest("clang") if version == "oldest" else "clang-19"
    profdata = oldest("llvm-profdata") if version == "oldest" else "llvm-profdata-19"
    need(profdata)
    flags = [*FOR_PROFILING, f"-x{language}", "-funique-internal-linkage-names"]
    ringside("record", "-o", "out.afdo", build(*flags, compiler=compiler), MILLIONS)
    work = "work" if language == "c" else "_Z4workj"
    assert f"Function: {work}:" in run(profdata, "show", "--sample", "out.afdo").stdout

    remarks = run(compiler, "-O2", *flags, "-fprofile-sample-use=out.afdo", "-S", "-emit-llvm", C,
                  "-Rpass=pgo-icall-prom", "-Rpass-analysis=sample-profile",
                  "-mllvm", "-sample-profile-check-sample-coverage=90").stderr
    counts = applied(remarks, C)
    for hot in "value ^ value >> 7", "value % 13", "steps[i":
        assert counts[line_of(C, hot)] >= 1000, (hot, remarks)
    assert dict(counts)[line_of(C, "never = value")] == 0
    assert re.search(r"Promote indirect call to \S*usual\S*\.__uniq\.\d+ ", remarks)
    expect_samples_applied(remarks)
    assert "branch_weights" in Path("calls.ll").read_text()


def test_rustc_applies_it(monkeypatch):
    # This unlocks the -Z flags of a stable release.
    monkeypatch.setenv("RUSTC_BOOTSTRAP", "1")
    rustc = ["rustc", "-O", "-g", "-Zdebug-info-for-profiling", "-Ccodegen-units=1", RUST]
    run(*rustc, "-Zunstable-options", "-Csymbol-mangling-version=legacy", "-o", "app")
    remedy = "-Csymbol-mangling-version=v0"
    assert remedy in ringside("record", "-o", "out.afdo", "./app", 3).stderr
    rustc.append(remedy)
    run(*rustc, "-o", "app")
    assert remedy not in ringside("record", "-o", "out.afdo", "./app", MILLIONS).stderr
    [targets] = [value[1] for key, value in read().items()
                 if len(key) == 2 and "5calls4work" in key[0] and value[1]]
    assert "Usual" in max(targets, key=targets.get)
    remarks = run(*rustc, "-Zprofile-sample-use=out.afdo", "-Cremark=all", "-o", "again").stderr
    counts = applied(remarks, RUST)
    for hot in "value ^ value >> 7", "value % 13", "steps[(i":
        assert counts[line_of(RUST, hot)] >= 1000, (hot, counts)


def addresses_in_app(trace):
    """Samples by the address of their leaf."""
    script = ringside("export", "--format=perf-script", trace.path).stdout
    return Counter(int(address, 16) for address in re.findall(r": \n\s+(\w+) .*/app\)", script))


def test_counts_agree_with_llvm_symbolizer():
    """Also with more discriminators on a line than fit the short encoding."""
    steps = " ".join(f"if (v & {1 << n % 9}) s = v / (s | 1); v += {n};" for n in range(60))
    Path("wide.c").write_text(C.read_text().replace(
        "value = mix(value);", f"volatile unsigned s = 1; unsigned v = value; {steps}\n"
        "value = mix(value + s);"))
    leaves = addresses_in_app(record(build(*FOR_PROFILING, source="wide.c"), 2))
    export()
    answers = run("llvm-symbolizer", "--output-style=JSON", "--obj=app", *map(hex, leaves)).stdout
    expected = Counter()
    for count, answer in zip(leaves.values(), json.loads(answers)):
        frames = answer["Symbol"][::-1]
        if frames[-1]["Line"]:
            expected[(*(frame["FunctionName"] for frame in frames),
                      frames[-1]["Line"] - frames[-1]["StartLine"])] += 100 * count
    found = Counter()
    for key, value in read().items():
        if len(key) % 2 == 0 and not value[1]:
            found[(*key[::2], int(key[-1].partition(".")[0]))] += value[0] // 100 * 100
    call = "work", line_of(C, "steps[i") - line_of(C, "unsigned work")
    del expected[call], found[call]
    assert +found == expected

    remarks = run("clang", "-O2", *FOR_PROFILING, "-fprofile-sample-use=out.afdo", "-c", "wide.c",
                  "-Rpass-analysis=sample-profile", "-fno-caret-diagnostics").stderr
    taken = set(re.findall(r"Applied [1-9]\d* samples from profile \(offset: ([\d.]+)\)", remarks))
    wide = {key[1] for key, value in read().items()
            if len(key) == 2 and value[0] and int(key[1].partition(".")[2] or 0) > 31}
    assert len(wide) > 20 and len(wide & taken) > 0.9 * len(wide)


def test_calls_count_entries_and_not_time():
    trace = record(build(*FOR_PROFILING), MILLIONS)
    export()
    entries = read()
    targets = {name: count for key, value in entries.items() if len(key) % 2 == 0
               for name, count in value[1].items()}
    assert targets["usual"] >= entries["usual",][1] > 10 * targets.get("rare", 100)
    assert targets["usual"] > 10 * targets["work"] > 0
    leaves = addresses_in_app(trace)
    start = int(re.search(r"(\w+) t usual$", run("nm", "app").stdout, re.M)[1], 16)
    assert entries["usual",][1] == 100 * sum(leaves[start + offset] for offset in range(32))


def test_the_targets_of_a_slow_line_add_up_to_it():
    slow = "(value" + " / (i % 2 + 1)" * 20 + " + i)"
    Path("slow.c").write_text(C.read_text().replace("(value + i)", slow))
    record(build(*FOR_PROFILING, source="slow.c"), MILLIONS // 4)
    export()
    entries = read()
    [(count, targets)] = [value for key, value in entries.items()
                          if len(key) == 2 and "usual" in value[1]]
    assert sum(targets.values()) == count > 2 * entries["usual",][1]


def test_a_program_and_its_libraries_and_no_more():
    flags = ["-g", "-D_GNU_SOURCE", "-DLEAF=crunch"]
    build(*flags, "-shared", "-fPIC", source=WORKLOADS / "work.c", output="libwork.so")
    build(*flags, "./libwork.so", source=WORKLOADS / "main.c")
    record("sh", "-c", "./app 100; dd if=/dev/zero of=/dev/null count=20000")
    assert re.fullmatch(r"ringside: the profile is of libwork.so\b.* samples are\n", export())
    assert {"main", "work", "crunch"} <= functions() <= set(re.findall(
        r" [tT] (\w+)", run("nm", "app", "libwork.so").stdout))

    library("libwork.so", "-g")
    record("./app", 100)
    assert "/libwork.so was not built by LLVM" in export(status=None)


def test_a_program_of_which_little_has_debug_info():
    build("-g", "-c", "-Dmain=little", output="little.o")
    Path("main.c").write_text("""int little(int, char **);
        int main(int argc, char **argv) {
            for (volatile int i = 0; i < 300000000; i++) {}
            return little(argc, argv);
        }""")
    record(build("little.o", source="main.c"), 2)
    assert re.search(r"warning: .* since their code in \S+/app has no debug info", export())


def test_of_two_functions_with_one_name_the_hotter_is_kept():
    Path("other.c").write_text("\n" + C.read_text().replace("value = 1;", "value = 1;" + "\n" * 50))
    other = build("-g", source="other.c", output="other")
    record("sh", "-c", f"{build('-g')} {MILLIONS}; {other} 3")
    messages = export()
    assert "is of app, other" in messages and "--pid" in messages
    assert len(re.findall("^work:", Path("out.afdo").read_text(), re.M)) == 1
    assert max(float(key[1]) for key in read() if key[0] == "work" and key[1:]) < 50


@pytest.mark.parametrize("compiler, flags, cause, remedy", [
    ("clang", [], "has no debug info", "-fdebug-info-for-profiling"),
    ("clang", ["-gline-tables-only"], "where functions start", "-fdebug-info-for-profiling"),
    ("clang", ["-g", "-Wl,--build-id=none"], "has no build id", "-Wl,--build-id"),
    ("gcc", ["-g"], "was not built by LLVM", "by clang")])
def test_a_build_that_is_of_no_use(compiler, flags, cause, remedy):
    record(build(*flags, compiler=compiler), 3)
    assert re.fullmatch(f"ringside: .*/app .*{cause}.*{remedy}.*\n", export(status=1))
    assert not Path("out.afdo").exists()


def test_a_program_that_is_stripped_gone_or_changed():
    os.mkdir("kept")
    shutil.copy(build(*FOR_PROFILING), "kept/whole")
    run("strip", "app")
    record("./app", 5)
    assert re.search("/app has no debug info.*--debug-dir", export(status=1))
    os.unlink("app")
    assert re.search("/app is not on this machine.*--debug-dir", export(status=1))
    build("-g")
    assert re.search("/app has been replaced.*--debug-dir", export(status=1))
    for _ in range(2):
        export("--debug-dir=kept")
    assert "work" in functions()
    assert "is a profile for LLVM" in ringside("report", "out.afdo", status=1).stderr


def test_no_samples_of_any_program():
    written({})
    assert "could use no sample" in export(status=1)
    written({"schedule_[k]": 3})
    assert "none is in a program" in export(status=1)


def test_names_that_the_format_cannot_hold():
    names = {"usual": "1st", "rare": "a:1 b"}
    text = C.read_text()
    for name, label in names.items():
        text = f'static unsigned {name}(unsigned) __asm__("{label}");\n{text}'
    Path("odd.c").write_text(text.replace("% 1000", "% 2"))
    record(build("-g", source="odd.c"), 10)
    export()
    assert functions() == {"main", "work"}


def test_entries_of_a_stripped_program_without_unwind_tables():
    os.mkdir("kept")
    shutil.copy(build(*FOR_PROFILING, "-fno-asynchronous-unwind-tables", "-fno-unwind-tables"),
                "kept")
    run("strip", "app")
    record("./app", MILLIONS)
    export("--debug-dir=kept")
    total, entries = read()["work",]
    assert entries < total / 10


def test_split_debug_info_that_is_gone():
    build("-g", "-gsplit-dwarf", "-c", output="calls.o")
    record(build(source="calls.o"), MILLIONS)
    export()
    os.unlink("calls.dwo")
    assert re.search(r"/app lacks its \.dwo files", export(status=1))


def test_samples_that_say_little_or_nothing_of_what_runs():
    written({"main": 100}, event="page-faults")
    assert "page-faults do not tell the compiler" in export(status=1)
    written({"libc.so:start;libc.so:read": 3})
    assert "none of the 3 samples; record for longer" in export(status=1)
    record("-F", 49, build("-g"), MILLIONS)
    assert "warning: so few samples" in export()


def test_copies_of_one_build_are_one_program():
    shutil.copy(build("-g"), "copy")
    record("sh", "-c", f"./app {MILLIONS}; ./copy {MILLIONS}")
    assert "warning" not in export()
