"""HotSpot's frames: each kind and its line, javac against JFR, and waits against jstack."""
import bisect
import json
import os
import re
import shutil
import time
from pathlib import Path

import pytest

from export_readers import Pprof
from harness import RINGSIDE, STRACE, cc, ringside, run, spawn, stopped
from languages.jvm import DEBIAN, PROGRAMS, VERSIONS, java, java_classes, java_home
from runtimes import SOURCES, Service, expect_share
from shares import expect_same_shares, expect_whole_and_named, runtime_names
from traces import Recorder, describe, record, user_part

slow = pytest.mark.runtimes
SHAPES = (SOURCES / "Shapes.java").read_text().split("\n")
SPINNING = next(number for number, line in enumerate(SHAPES, 1) if "// spinning" in line)
MARK = re.compile(r"_\[[ij]\]")
RUN = (r"(_*clone3?|thread_start);start_thread;.*;call_stub;java\.lang\.Thread\.run;"
       r"(java\.lang\.Thread\.runWith;)?")
# What follows Shapes.run in most stacks of each mode, without `Shapes.`.
MODES = {
    "calls": "calls",
    "intrinsics": "intrinsics",
    "fill": "fill",
    "lambda": r"lambda;Shapes\$\$Lambda\.applyAsLong;lambda\$lambda\$0;spin",
    "initialise": r"initialise;(java\.lang\.Class\.forName;)+java\.lang\.Class\.forName0;"
                  r"Java_java_lang_Class_forName0;.*;call_stub;Shapes\$Slow\.<clinit>;spin",
    "deoptimise": "deoptimise;guess;inlined;below;spin",
    "jni": "relay;Java_Shapes_relay;.*;call_stub;back;spin",
    "jni-field": "peek;Java_Shapes_peek",
    "exceptions": "exceptions",
    "handles": "handles",
    "allocate": "allocate",
}
OPTIONS = ["-Xint", "-XX:-TieredCompilation", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC",
           "-XX:+UseParallelGC", "-XX:+UseShenandoahGC", "-XX:+UseZGC", "-Xshare:off",
           "-XX:+PreserveFramePointer", "-XX:+UseCompactObjectHeaders"]


def home_of(version):
    if version in VERSIONS:
        return java_home(VERSIONS[version])
    java_classes()
    return Path(shutil.which("javac")).resolve().parents[1]


@pytest.fixture(params=[*DEBIAN, *(pytest.param(name, marks=slow) for name in VERSIONS)])
def home(request):
    return home_of(request.param)


def java_in(home, *words):
    """The option only keeps it from leaving a folder in /tmp."""
    return [home / "bin/java", "-XX:+PerfDisableSharedMem", "-cp", java_classes(), *words]


def by_thread(trace):
    """The user frames of each sample, by the last name of its thread."""
    names = {thread["tid"]: thread["name"] for thread in trace.of_type("thread")}
    stacks = {}
    for sample in trace.samples:
        stacks.setdefault(names[sample["tid"]], []).append(user_part(sample))
    return stacks


def plain(stack):
    return MARK.sub("", ";".join(stack))


def build_library(compiler, home):
    compiler("calls_back.so", "runtimes/calls_back.c", "-shared", "-fPIC", f"-I{home}/include",
             f"-I{home}/include/linux")


def record_shapes(home, *flags, options=()):
    build_library(cc, home)
    return record("-F", 2999, *options, "--", *java_in(home, *flags, "Shapes", 250, *MODES))


def expect_shapes(trace):
    threads = by_thread(trace)
    expect_whole_and_named([stack for mode in MODES for stack in threads[mode]])
    for mode, rest in MODES.items():
        expect_whole_and_named(threads[mode], 0.96, at_least=200)
        # The JVM's own work, such as linking a lambda, is left out.
        stacks = [plain(stack).replace("Shapes.", "") for stack in threads[mode]]
        leaf = rest.rpartition(";")[2]
        expect_share([stack for stack in stacks if re.search(f";{leaf}(;|$)", stack)],
                     f"{RUN}run;{rest}", 0.96, 60)
    # The stubs that pass an exception on call no other, and there are only nine calls of `fail`.
    leftover = r"ExceptionBlob;.*(ExceptionBlob|rethrow\w*)$|(\.fail;.*){10}(ExceptionBlob|rethrow)"
    leftovers = [stack for stack in map(plain, threads["exceptions"]) if re.search(leftover, stack)]
    assert not leftovers, describe(leftovers)
    return threads


def calls_in(trace):
    """Each frame of Shapes.java that has called one, as the text of its line and the callee."""
    ringside("export", "-o", "out.pb.gz", trace.path)
    for count, stack in Pprof("out.pb.gz").stacks("samples"):
        for caller, callee in zip(stack, stack[1:]):
            if caller.file == callee.file == "Shapes.java":
                yield from [(SHAPES[caller.line - 1] if caller.line else "",
                             callee.name.rpartition(".")[2])] * count


def lines_of_spin():
    """After calls_in."""
    return [stack[-1].line for count, stack in Pprof("out.pb.gz").stacks("samples")
            for _ in range(count) if stack[-1].name == "Shapes.spin"]


def expect_true_calls(trace):
    """A line that has called a method has that method's name in it."""
    calls = [call for call in calls_in(trace) if call[1] not in ("<init>", "<clinit>")]
    wrong = [f"{callee} from: {line}" for line, callee in calls if f"{callee}(" not in line]
    assert len(calls) > 3000 and len(wrong) <= len(calls) / 1000, describe(wrong)


@pytest.mark.parametrize("unwind", ["auto", pytest.param("user", marks=slow)])
def test_each_kind_of_frame_and_its_line(home, unwind):
    # It makes a thread wait for the compiler, which a busy machine would leave behind.
    trace = record_shapes(home, "-Xbatch", options=[f"--unwind={unwind}"])
    threads = expect_shapes(trace)
    expect_true_calls(trace)
    files = {frame.file for frames in Pprof("out.pb.gz").frames.values() for frame in frames
             if frame.name.startswith("java.lang.invoke.MethodHandle.")}
    assert files <= {"", "[jvm]", "java/lang/invoke/MethodHandle.java"}
    stacks = [";".join(stack) for stack in threads["deoptimise"] if "Shapes.spin" in plain(stack)]
    expect_share(stacks, r".*;Shapes\.inlined_\[i\]", 0.95)
    assert {f"Shapes${name}.call" for name in "ABC"} <= {
        name for stack in threads["calls"] for name in runtime_names(stack)}
    # A compiled loop that has no safepoint has no line.
    assert {SPINNING} <= set(lines_of_spin()) <= {0, SPINNING, SPINNING + 1}


@slow
@pytest.mark.parametrize("version, option", [
    *(("java", option) for option in OPTIONS[:-1]), *(("conda-java", option) for option in OPTIONS),
    *((version, "-Xint") for version in ("java-8", "java-11", "java-21")),
    ("java-8", "-XX:+UseG1GC"), ("java-21", "-XX:+UseZGC")])
def test_other_collectors_and_compilers(version, option):
    trace = record_shapes(home_of(version), option)
    threads = expect_shapes(trace)
    expect_true_calls(trace)
    if option == "-Xint":
        assert not any("_[i]" in ";".join(stack) for mode in MODES for stack in threads[mode])
        lines = lines_of_spin()
        assert lines.count(SPINNING) > 0.98 * len(lines)


def leftover_words(ms):
    return ["-Xbatch", "-XX:CompileCommand=quiet", "-XX:CompileCommand=dontinline,Leftover::*",
            "Leftover", ms]


def expect_no_leftover(trace):
    stacks = [plain(user_part(sample)) for sample in trace.samples]
    pushing = [stack for stack in stacks if re.search(r"Leftover\.(search|store)", stack)]
    whole = [stack for stack in pushing if not stack.startswith("[incomplete")]
    assert len(whole) > 0.99 * len(pushing)
    expect_share(whole, r".*;call_stub;Leftover\.main;Leftover\.turn;Leftover\.(search|store)", 1)


@pytest.mark.parametrize("collector", ["G1", pytest.param("Z", marks=slow)])
def test_a_method_that_has_pushed_words_gets_no_leftover_for_its_caller(home, collector):
    flags = ["-XX:+IgnoreUnrecognizedVMOptions", "-XX:+UnlockExperimentalVMOptions",
             f"-XX:+Use{collector}GC"]
    expect_no_leftover(record("-F", 4999, "--", *java_in(home, *flags, *leftover_words(500))))


def main_samples(trace):
    """The launcher starts their thread, and has it run the program."""
    [tid] = {sample["tid"] for sample in trace.within("call_stub_[j]")
             if any(".main_[" in name for name in sample["stack"])}
    return [sample for sample in trace.samples if sample["tid"] == tid]


def main_thread(trace):
    return [user_part(sample) for sample in main_samples(trace)]


def test_javac_with_no_flags_is_whole_and_named(home):
    trace = record("-F", 2999, "--", home / "bin/javac", "-d", ".", *PROGRAMS)
    expect_whole_and_named([user_part(sample) for sample in trace.samples])
    print("whole and named:", expect_whole_and_named(main_thread(trace)))


def flight_recorders_samples():
    """Each one's time on our clock, and its stack."""
    text = run("java", "-XX:TieredStopAtLevel=1", SOURCES / "flight/PrintFlight.java",
               "out.jfr").stdout
    text = re.sub(r"(\$\$Lambda)\S*(\.\w+\s)", r"\1\2", text)
    epoch = time.time_ns() - time.monotonic_ns()
    lines = map(str.split, text.splitlines())
    return [(int(moment) - epoch, stack[::-1]) for moment, *stack in lines]


def pair_with_flight_recorder(home):
    """
    JFR goes by the wall clock, and drops the samples that fall in native code, a prologue or a
    stub, which favours long loops. So each of its samples is set against ours of the same moment.
    """
    # Up to Java 11, it takes at most 100 samples a second.
    is_old = re.search(r'version "(1\.8|11)', run(home / "bin/java", "-version").stderr)
    ms = 6000 if is_old else 2500
    Path("only.jfc").write_text(
        '<configuration version="2.0"><event name="jdk.ExecutionSample">'
        '<setting name="enabled">true</setting><setting name="period">2 ms</setting>'
        "</event></configuration>")
    trace = record("-F", 2999, "--", *java_in(
        home, "-XX:StartFlightRecording=settings=./only.jfc,filename=out.jfr",
        "-XX:FlightRecorderOptions=stackdepth=1024", "Compile", ms, "-d", ".", *PROGRAMS))
    expect_whole_and_named(main_thread(trace))
    samples = main_samples(trace)
    times = [sample["time"] for sample in samples]
    for moment, stack in flight_recorders_samples():
        before = bisect.bisect(times, moment) - 1
        if "Compile.measured" in stack and 0 <= moment - times[before] < 1e6:
            yield runtime_names(samples[before]["stack"]), stack


def test_javac_agrees_with_flight_recorder(home):
    pairs = []
    # On a busy machine, many of JFR's samples find the thread off its CPU.
    for _ in range(3):
        if len(pairs) < 200:
            pairs += pair_with_flight_recorder(home)
    ours, theirs = [stack for stack, _ in pairs], [stack for _, stack in pairs]
    shares = expect_same_shares(ours, theirs)
    print("the largest difference:", max((abs(a - b), name) for name, (a, b) in shares.items()),
          "of", len(shares), "functions in", len(ours), "samples")
    assert len(shares) >= 20 and shares["com.sun.tools.javac.main.JavaCompiler.compile"][0] > 0.5


@slow
@pytest.mark.parametrize("version", ["java-21", "conda-java"])
def test_virtual_thread_goes_on_to_its_carrier_and_a_gap_is_marked(version):
    trace = record("--", *java_in(home_of(version), "Virtual", 2000))
    stacks = [plain(user_part(sample)) for sample in trace.samples]
    carrier = (r"_*clone3?;.*;call_stub;java\.util\.concurrent\.ForkJoinWorkerThread\.run;.*;"
               r"jdk\.internal\.vm\.Continuation\.run")
    whole = (r"jdk\.internal\.vm\.Continuation\.enterSpecial;"
             r"jdk\.internal\.vm\.Continuation\.enter;.*;Virtual\.task(;Virtual\.descend){200}")
    expect_share([stack for stack in stacks if "Virtual.steady" in stack],
                 rf"{carrier};{whole};Virtual\.steady")
    resumed = [stack for stack in stacks if "Virtual.resumed;Virtual.spin" in stack]
    expect_share(resumed, rf"{carrier};({whole}|\[frames in the heap\](;Virtual\.descend)*);"
                 r"Virtual\.resumed")
    assert any("[frames in the heap]" in stack for stack in resumed)


@pytest.mark.parametrize("flags", [[], pytest.param(["-Xint"], marks=slow)], ids=["mixed", "int"])
def test_a_class_in_an_unloaded_ones_place_has_its_own_name(home, flags):
    trace = record("--", *java_in(home, *flags, "Churn", 20, 30))
    threads = by_thread(trace)
    for own in "AB":
        names = [name for stack in threads[own] for name in runtime_names(stack)
                 if re.fullmatch(r"Churn\$.\.accept", name)]
        assert len(names) > 100 and set(names) == {f"Churn${own}.accept"}


@pytest.mark.parametrize("flags", [[], pytest.param(["-XX:-UsePerfData"], marks=slow)],
                         ids=["counters", "none"])
def test_a_copy_that_is_read_after_its_class_has_gone_is_marked(home, flags):
    """While the recorder is stopped, each class but the last is replaced by its twin."""
    process = spawn(*java_in(home, *flags, "-Xint", "Churn", 6, 60, "pause"))
    assert process.stdout.readline() == "ready\n", process.stderr.read()
    recorder = Recorder("-q", "--unwind=user", "--ring-size=16M", "-F", 2999, "-p", process.pid)
    with stopped(recorder.process.pid):
        print(file=process.stdin, flush=True)
        assert process.stdout.readline() == "done\n"
    threads = by_thread(recorder.stop())
    for own, other in "AB", "BA":
        assert not [stack for stack in map(plain, threads[own]) if f"Churn${other}" in stack]
    # Only a sample in native code takes a copy.
    assert any(stack[:1] == ["[incomplete: not captured]"] for stack in threads["A"] + threads["B"])


def start_parked(home):
    process = spawn(home / "bin/java", "-Xbatch", "-cp", java_classes(), "Parked")
    assert process.stdout.readline() == "ready\n", process.stderr.read()
    return process


def jstack(home, pid):
    """By each thread's name, its frames from the root as a name, a file and a line."""
    text = run(home / "bin/jstack", "-J-XX:TieredStopAtLevel=1", pid).stdout
    frame = re.compile(r"^\tat (\S+)\((?:\S+/)?([^:)]+)(?::(\d+))?\)", re.M)
    return {part.split('"')[0]: frame.findall(part)[::-1] for part in text.split('\n"')[1:]}


def is_shown(name):
    """jstack hides one method, and has no stubs."""
    return "." in name and name != "java.lang.Thread.runWith"


def test_snapshot_and_waits_agree_with_jstack(home):
    process = start_parked(home)
    threads = json.loads(ringside("snapshot", "--json", "-p", process.pid).stdout)["threads"]
    waits = record("--off-cpu", "-p", process.pid, "-d", "0.3").of_type("wait")
    theirs = jstack(home, process.pid)
    for name in "sleeps", "parks", "waits", "locks":
        [thread] = [thread for thread in threads if thread["name"] == name]
        assert re.match(r"_*clone3?$", thread["stack"][0])
        frames = [frame for frame in thread["frames"]
                  if MARK.search(frame["function"]) and is_shown(frame["function"])]
        ours = [(MARK.sub("", frame["function"]), os.path.basename(frame["file"]), frame["line"])
                for frame in frames]
        assert [(function, file, str(line)) if line else (function, "Native Method", "")
                for function, file, line in ours] == theirs[name]
        assert "Parked.inner_[i]" in thread["stack"]
        assert {tuple(filter(is_shown, runtime_names(wait["stack"]))) for wait in waits
                if wait["tid"] == thread["tid"]} == {tuple(frame[0] for frame in theirs[name])}
    assert process.communicate("\n") == ("", "")


def test_the_jvm_is_only_read():
    """The attach protocol takes a file, a signal and a socket."""
    service = Service(java(), "nap", 1000).go("napping")
    before = sorted(Path("tmp").rglob("*")), os.listdir("app")
    for command in ["record", "--off-cpu", "-d", "0.2"], ["snapshot"], ["doctor"]:
        result = run(*STRACE, "-f", "--seccomp-bpf", "-o", "calls", "-e", "signal=none", "-e",
                     "trace=kill,tkill,tgkill,pidfd_send_signal,rt_sigqueueinfo,connect,"
                     "process_vm_writev", RINGSIDE, *command, "-p", service.pid)
        assert "JVM" in result.stdout or "Chain.nap" in result.stdout + ringside("dump").stdout
        assert not re.findall(r".*(?:SIGQUIT|java_pid|process_vm_writev).*",
                              Path("calls").read_text())
    assert (sorted(Path("tmp").rglob("*")), os.listdir("app")) == before
    names = [path.read_text() for path in Path(f"/proc/{service.pid}/task").glob("*/comm")]
    assert "Signal Dispatch\n" in names and "Attach Listener\n" not in names


def set_version(pid, version):
    """Changes the variable in which the JVM has its major version."""
    start, path = re.search(r"^(\w+)-\S+ \S+ 0+ .* (\S+/libjvm\.so)$",
                            Path(f"/proc/{pid}/maps").read_text(), re.M).groups()
    offset = re.search(r"^(\w+) . \w+_vm_major_versionE$", run("nm", path).stdout, re.M)[1]
    with open(f"/proc/{pid}/mem", "r+b", buffering=0) as memory:
        memory.seek(int(start, 16) + int(offset, 16))
        memory.write(version.to_bytes(4, "little"))


def test_openj9_gets_one_warning():
    """It is in no registry that the tests use, so this has its mark and some generated code."""
    process = spawn(cc("j9", "jit.c", "work.c", "-DLEAF=crunch", "-rdynamic",
                       "-Wl,--defsym=J9_CreateJavaVM=main"))
    print("run 0 600000", file=process.stdin, flush=True)
    messages = ringside("record", "-q", "-p", process.pid, "-d", "0.5").stderr
    [warning] = messages.splitlines()
    assert "cannot read OpenJ9" in warning


@pytest.mark.parametrize("version, problem", [
    (26, "Java 26 is newer"), pytest.param(7, "not HotSpot 8 to 25", marks=slow)])
def test_unknown_version_gets_one_warning_and_no_guess(version, problem):
    service = Service(java(), "work", 200)
    set_version(service.pid, version)
    assert problem in ringside("doctor", "-p", service.pid).stdout
    stacks = [user_part(sample) for sample in service.record().samples]
    [warning] = service.warnings.splitlines()
    assert problem in warning
    assert len(stacks) > 100 and not any("Chain." in name for stack in stacks for name in stack)
