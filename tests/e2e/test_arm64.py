"""The arm64 build, in guests with pages of 4 and of 16 KiB. Each boots once, for all scenarios."""
import json
import re
import shlex
import shutil
from pathlib import Path

import pytest

import arm64
import test_jvm
from async_tasks import ROOT, expect_colours
from crowd import named
from harness import BUILD, HERE, program, ringside, run
from languages.go import go, goroutines
from languages.jvm import java, java_classes
from languages.node import node
from languages.python import python
from runtimes import SOURCES, busiest_thread, expect_share, stacks_of
from shares import expect_whole_and_named, runtime_names
from test_go import INTO_C, STRIPPED, expect_parked_below_c
from test_go_runtime import LABELS, expect_growth, expect_own_goroutines
from test_python_tasks import described
from test_node import TIERS as NODE_TIERS, expect_own_backtrace
from test_snapshot import expect_locks, path_of
from test_waits import expect_lives_add_up
from traces import CANCELLABLE, ENOUGH, INCOMPLETE, MAIN, TRACE, Trace, record, user_part

pytestmark = pytest.mark.arm64

SIGNED = "-mbranch-protection=standard"
FRAME_POINTERS = "-fno-omit-frame-pointer"
MODES = ["auto", "user"]
RECORD = "ringside record -q -F 199"
SNAPSHOT = "ringside snapshot --json -p $pid"
THREAD = "thread_start;start_thread"
TRAMPOLINE = "__kernel_rt_sigreturn"
SHAPES = {
    "signal": f"{MAIN};signalled;_*kill;{TRAMPOLINE};on_signal",
    "trap": f"{MAIN};trapped;{TRAMPOLINE};on_signal",
    "realigned": f"{MAIN};realigned;spill",
    "context": "__startcontext;coroutine",
    "threads": f"{THREAD};thread_main",
}
ROUTINES = ["frameless", "pushes", "framed", "jumps"]
GO_MODES = {
    "work": ("main.crunch", r"main\.work;main\.crunch"),
    "callback": ("main.crunch", rf"main\.throughC;{INTO_C};RELAY;callback;crosscall2;"
                 r"runtime\.cgocallback;.*;main\.callback;main\.work;main\.crunch"),
    "clock": ("runtime.walltime", r"main\.clock;time\.Now;(time\.runtimeNow;)?time\.now;"
              r"runtime\.walltime"),
}
GO_VERSIONS = {"debian": None, "conda": "go"}
READINGS = ["dump", "info --json", "report", "report --tree", "export --format=folded",
            "export --format=perf-script", "export --format=pprof", "export --format=perfetto",
            "export --format=html"]
UNIT_TESTS = ["sdk/library_test", "async/buffers_test", "base/text_test", "trace/codec_test"]


def attached(command, then):
    """Runs `then` once the command, which is $pid, has printed a line. Its input is file 3."""
    return f"""
        mkfifo input output
        {command} <input >output &
        pid=$!
        trap 'kill -KILL $pid; rm input output' EXIT
        exec 3>input 4<output
        read -r line <&4
        {then}"""


def served(command):
    """Records a program of workloads/runtimes/ from when it is ready until it is done."""
    return attached(command, f"""
        {RECORD} -p $pid &
        until ringside dump 2>/dev/null | grep -q end.:true; do kill -0 $!; sleep 0.5; done
        echo >&3; read -r line <&4; kill -TERM $!; wait $!""")


def napping(command):
    return attached(command, f"echo >&3; read -r line <&4; sleep 1; {SNAPSHOT}")


def reading(trace):
    return "\n".join(f"ringside {words} {trace} >{n}.out" for n, words in enumerate(READINGS))


IN_BOTH_MODES = {
    **{shape: f"stacks {shape} 700" for shape in SHAPES},
    "altstack": "stacks altstack 2000",
    "leaves": "leaves 2000",
    "vdso": "vdso 1500",
    "assembly": "sh -c '" + "; ".join(f"{routine} 500" for routine in ROUTINES) + "'",
    "generated": "sh -c 'echo run 0 1500 | jit'",
}
SCENARIOS = {
    "doctor": "ringside doctor; cat /proc/self/smaps /proc/cpuinfo",
    **{f"{name}-{mode}": f"{RECORD} --unwind={mode} {command}"
       for mode in MODES for name, command in IN_BOTH_MODES.items()},
    "lazy": f"LD_BIND_NOT=1 {RECORD} leaves 500",
    "deep": f"{RECORD} stacks recurse 3000 1000",
    "huge": f"{RECORD} huge 2000",
    "frame-pointers": f"{RECORD} --unwind=fp chained recurse 700 20",
    "page-faults": "ringside record -q -e page-faults -c 1 stacks threads 0",
    "waits": f"{RECORD} --off-cpu game 20 1 0",
    "snapshot": attached("crowd epoll 5", f"sleep 1; {SNAPSHOT}"),
    # On a CPU of its own, it is always running, and so has to be stopped.
    "impatient": attached("taskset -c 1 impatient",
                          f"for i in $(seq 10); do taskset -c 0 {SNAPSHOT}; done; kill -0 $pid"),
    "locks": attached("locks plain", f"sleep 1; {SNAPSHOT}"),
    "stopped-locks": attached("locks plain", f"sleep 1; kill -STOP $pid; {SNAPSHOT}"),
    "async": f"echo work 1500 | {RECORD} --async tasks",
    "unit": "\n".join(Path(name).name for name in UNIT_TESTS),
    "python": served("python3 -S /work/chain.py work,work 1500"),
    "python-nap": napping("python3 -S /work/chain.py nap 1000"),
    "python-enter": served("python3 -S /work/chain.py work,enter 1000"),
    "python-tasks": attached("python3 -S /work/awaits.py 16", f"{SNAPSHOT} --tasks"),
    **{f"go-{version}-{mode}": served(f"go-{version} {mode} 2500")
       for version in GO_VERSIONS for mode in [*GO_MODES, "switch"]},
    **{f"go-{version}-nap": napping(f"go-{version} nap 1000") for version in GO_VERSIONS},
    **{f"go-{version}-c-nap": napping(f"go-{version} c-nap 1000") for version in GO_VERSIONS},
    **{f"go-{version}-{mode}": served(f"goroutines-{version} {mode} 2000")
       for version in GO_VERSIONS for mode in ("grow", "label")},
    **{f"go-{version}-{mode}": attached(f"{name}-{version} {mode} 200",
                                        f"echo >&3; read -r line <&4; {SNAPSHOT} --tasks")
       for version in GO_VERSIONS for name, mode in [("goroutines", "park"), ("go", "c-park")]},
    "reading-own": f"{RECORD} --off-cpu stacks threads 300\n{reading(TRACE)}",
    "reading-foreign": f"cp /work/{TRACE} .\n{reading(TRACE)}",
    "reading-released": f"cp /work/format-1.trace {TRACE}\n{reading(TRACE)}",
}
JIT_SCENARIOS = {
    "node": served("node /work/chain.js work 6000"),
    "node-scenes": served("node /work/scenes.js branches,matching,resuming 3000"),
    **{f"node-{tier}": attached(
        f"node {' '.join(flags).replace('--no-maglev', '')} /work/parked.js {turns} discard",
        f'printf %s "$line" >backtrace; sleep 1; {SNAPSHOT}')
       for tier, (flags, turns) in NODE_TIERS.items() if tier != "maglev"},
    "java": served("java -cp /work Chain work 6000"),
    "java-nap": napping("java -cp /work Chain nap 1000"),
    "java-leftover": "ringside record -q -F 299 java -cp /work "
                     + shlex.join(map(str, test_jvm.leftover_words(6000))),
    "java-shapes": "cp /work/calls_back.so .\nringside record -q -F 299 java -Xbatch -cp /work "
                   f"Shapes 1200 {' '.join(test_jvm.MODES)}",
}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """What the guests have in /work."""
    folder = tmp_path_factory.mktemp("work")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        work = "work.c", "-DLEAF=crunch"
        arm64.cc("stacks", "stacks.c", *work, SIGNED, "-g", "-fno-align-functions")
        arm64.cc("chained", "stacks.c", *work, SIGNED, FRAME_POINTERS)
        arm64.cc("huge", "main.c", *work, "-DLOCALS=3000000")
        arm64.cc("jit", "jit.c", *work, FRAME_POINTERS)
        arm64.cc("leaves", "main.c", "calls.c", "-DCALL=getppid()", SIGNED)
        arm64.cc("vdso", "main.c", "calls.c", "-DCALL=nanoseconds(CLOCK_MONOTONIC)")
        for routine in ROUTINES:
            arm64.cc(routine, "main.c", "assembly_caller.c", "no_cfi_aarch64.S",
                     f"-DROUTINE={routine}", FRAME_POINTERS)
        for name, source in ("game", "ping_pong.c"), ("crowd", "crowd.c"), ("locks", "locks.c"):
            arm64.cc(name, source, SIGNED)
        arm64.cc("impatient", "impatient.c")
        arm64.cc("tasks", "tasks.c", f"-I{ROOT}/include", str(arm64.HOME / "libringside.a"), SIGNED)
        for name in UNIT_TESTS:
            shutil.copy(arm64.make(f"tests/unit/{name}"), ".")
        for version, package in GO_VERSIONS.items():
            if not package or (BUILD / "runtimes" / package).exists():
                shutil.copy(go(package, STRIPPED, arm64=True).files / "chain", f"go-{version}")
                shutil.copy(goroutines(package, STRIPPED, arm64=True).files / "goroutines",
                            f"goroutines-{version}")
        for source in SOURCES / "chain.py", SOURCES / "chain.js", HERE / "released/format-1.trace":
            shutil.copy(source, ".")
        shutil.copy(SOURCES / "awaits.py", ".")
        shutil.copytree(java_classes(), ".", dirs_exist_ok=True)
        test_jvm.build_library(arm64.cc, test_jvm.home_of("java"))
        for name in "scenes.js", "parked.js":
            shutil.copy(SOURCES / name, ".")
        record(program(output="native"), 200)
    return folder


def boot(tmp_path_factory, *arguments, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("guest"))
        return arm64.boot(*arguments, **options)


@pytest.fixture(scope="module", params=["6.1", "6.12-16k"])
def results(request, files, tmp_path_factory):
    return boot(tmp_path_factory, request.param, files, SCENARIOS)


@pytest.fixture(scope="module")
def jit_results(files, tmp_path_factory):
    return boot(tmp_path_factory, "6.1", files, JIT_SCENARIOS, jits=True)


def output(results, name):
    folder = results / name
    messages = (folder / "stderr").read_text()
    assert (folder / "status").read_text() == "0\n", messages
    assert "ringside:" not in messages
    return (folder / "stdout").read_text()


def load(results, name):
    output(results, name)
    return Trace(results / name / TRACE).check()


def expect_no_complaint(results):
    messages = (results / "dmesg").read_text()
    assert not re.findall(r".*(?:WARNING:|BUG:|Oops|Internal error).*", messages)


def test_machine(results):
    report = output(results, "doctor")
    assert re.search("^ok +unwinding in the kernel$", report, re.M) and "Ready" in report
    large = "-16k" in (results / "dmesg").read_text().splitlines()[1]
    assert re.search(rf"KernelPageSize: +{16 if large else 4} kB", report) and " paca " in report
    expect_no_complaint(results)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("shape", SHAPES)
def test_shape(results, shape, mode):
    load(results, f"{shape}-{mode}").expect(f"{SHAPES[shape]};work")


@pytest.mark.parametrize("name, function", [
    ("altstack", "crunch"), ("leaves", "getppid"), ("vdso", "__kernel_clock_gettime"),
    ("generated", "crunch")])
def test_the_kernel_walks_by_itself(results, name, function):
    for mode in MODES:
        samples = load(results, f"{name}-{mode}").within(function)
        walked = [sample["unwinder"] == 1 for sample in samples]
        assert len(walked) >= ENOUGH and (sum(walked) > len(walked) / 2) == (mode == "auto")


def test_alternate_signal_stack(results):
    load(results, "altstack-auto").expect(
        f"{SHAPES['signal']};work", share=0.5,
        or_else=f"{INCOMPLETE};signalled;_*kill;{TRAMPOLINE};on_signal;work")


@pytest.mark.parametrize("mode", MODES)
def test_leaves_and_stubs(results, mode):
    trace = load(results, f"leaves-{mode}")
    trace.expect(f"{MAIN};work", "getppid")
    inside = [sample for sample in trace.within("getppid") if sample["stack"][-1] != "getppid"]
    assert any("el0_svc_[k]" in sample["stack"] for sample in inside)
    trace = load(results, f"vdso-{mode}")
    trace.expect(f"{MAIN};work;_*clock_gettime", "__kernel_clock_gettime")
    trace.expect(f"{MAIN};work", "clock_gettime@plt", at_least=1)


def test_lazy_binding(results):
    paths = [path for path in load(results, "lazy").paths_to("_dl_fixup") if ";work;" in path]
    expect_share(paths, f"{MAIN};work;_dl_runtime_resolve;_dl_fixup", share=1, at_least=ENOUGH)


@pytest.mark.parametrize("mode", MODES)
def test_assembly_without_cfi(results, mode):
    trace = load(results, f"assembly-{mode}")
    for routine in ROUTINES:
        trace.expect(f"{MAIN};work", routine)


@pytest.mark.parametrize("mode", MODES)
def test_generated_code(results, mode):
    load(results, f"generated-{mode}").expect(rf"{MAIN};\[anon\]\+0x700000b;work")


def test_deep_stack_and_huge_frame(results):
    load(results, "deep").expect(f"{MAIN}(;recurse){{1000}};work",
                                 or_else=f"{INCOMPLETE}(;recurse)+;work", share=0.5)
    load(results, "huge").expect(f"{MAIN};work", or_else=f"{INCOMPLETE};main;work", share=0.5)


def test_frame_pointer_mode(results):
    leaves = [sample for sample in load(results, "frame-pointers").samples
              if sample["stack"][-1] == "crunch"]
    expect_share(stacks_of(leaves), f"{MAIN}(;recurse){{20}};work;crunch", share=1, at_least=ENOUGH)


def test_every_page_fault_has_a_whole_stack(results):
    trace = load(results, "page-faults")
    assert trace.within("main") and trace.within("_dl_start")
    assert set(trace.info["incomplete_reasons"]) <= {"stack unreadable"}
    assert not any(name.startswith("$") for sample in trace.samples for name in sample["stack"])


def test_waits(results):
    trace = load(results, "waits")
    naps = [wait for wait in trace.of_type("wait") if "nap" in wait["stack"] and wait["blocked"]]
    assert len(naps) == 20
    for wait in naps:
        assert re.match(f"{THREAD};ping;nap;", ";".join(wait["stack"])) and wait["interrupt"]
        assert any("nanosleep" in name and name.endswith("_[k]") for name in wait["stack"])
    expect_lives_add_up(trace)


def test_snapshot(results):
    taken = json.loads(output(results, "snapshot"))
    assert taken["exact"] and len(named(taken, "idle")) == 5
    for thread in named(taken, "idle"):
        assert (thread["state"], thread["syscall"]) == ("sleeping", "epoll_pwait")
        assert re.fullmatch(f"{THREAD};idle;wait_for_events;epoll_pwait{CANCELLABLE}",
                            path_of(thread))
    [busy] = named(taken, "busy")
    assert (busy["state"], busy["syscall"]) == ("running", None)
    assert re.match(f"{THREAD};busy", path_of(busy))


def test_a_snapshot_causes_no_eintr(results):
    texts = re.findall(r"^{.*?^}", output(results, "impatient"), re.M | re.S)
    taken = [json.loads(text) for text in texts]
    assert len(taken) == 10 and any(snapshot["paused_ns"] for snapshot in taken)
    assert len(taken[-1]["threads"]) == 3


@pytest.mark.parametrize("name", ["locks", "stopped-locks"])
def test_deadlock(results, name):
    expect_locks(json.loads(output(results, name)))


def test_async_tasks(results):
    expect_colours(load(results, "async").samples)


def test_unit_tests(results):
    output(results, "unit")
    assert (results / "unit/stderr").read_text().count("[  PASSED  ]") == len(UNIT_TESTS)


def expect_napper(results, name, language):
    stacks = stacks_of(json.loads(output(results, name))["threads"])
    assert any(re.match(f"{language.outer};{language.nap}", stack) for stack in stacks), stacks


def test_python(results):
    trace = load(results, "python")
    trace.expect(rf"{python().outer};Shop\.work_\[j\]|{THREAD};.*;outer_\[j\];Shop\.work_\[j\]",
                 "crunch_[j]")
    assert len({sample["tid"] for sample in trace.within("crunch_[j]")}) == 2
    assert len(trace.within("crunch_[j]")) > 0.7 * len(trace.samples)
    expect_napper(results, "python-nap", python())


def test_python_sub_interpreter(results):
    expect_share(stacks_of(load(results, "python-enter").within("inside_[j]")),
                 rf"{THREAD};.*;Shop\.enter_\[j\];.*;<module>_\[j\];inside_\[j\]", at_least=ENOUGH)


def test_python_tasks(results):
    tasks = json.loads(output(results, "python-tasks"))["tasks"]
    expected = json.loads((results / "python-tasks/tasks.json").read_text())
    assert len(tasks) > 16 and {str(task["id"]): described(task) for task in tasks} == expected


@pytest.mark.parametrize("version", GO_VERSIONS)
def test_go(results, version):
    language = go(GO_VERSIONS[version], STRIPPED, arm64=True)
    # A newer Go strips the names of the C functions too.
    relay = "c_relay" if version == "debian" else r"go-conda\+0x\w+"
    for mode, (leaf, chain) in GO_MODES.items():
        samples = load(results, f"go-{version}-{mode}").within(leaf)
        assert all(sample["incomplete"] or "main.outer" in sample["stack"] for sample in samples)
        expect_share(stacks_of(sample for sample in samples if sample["unwinder"] == 1),
                     f"{language.outer};{chain.replace('RELAY', relay)}", at_least=ENOUGH)
    # An older Go leaves no way back from the thread's own stack.
    before = "" if version == "debian" else rf"{language.outer};main\.dump;runtime\.Stack;"
    samples = load(results, f"go-{version}-switch").within("runtime.Stack.func1")
    expect_share(stacks_of(sample for sample in samples if sample["unwinder"] == 1),
                 rf"{before}runtime\.systemstack;runtime\.Stack\.func1", at_least=ENOUGH)
    expect_napper(results, f"go-{version}-nap", language)


@pytest.mark.parametrize("version", GO_VERSIONS)
def test_goroutines_labels_and_growing_stacks(results, version):
    threads = json.loads(output(results, f"go-{version}-c-nap"))["threads"]
    # The way on from there is in the goroutine's descriptor, which no copy has.
    assert stacks_of(threads)[0].startswith("[incomplete: beyond stack copy];runtime.asmcgocall;")
    expect_parked_below_c(output(results, f"go-{version}-c-park"))
    tasks = json.loads(output(results, f"go-{version}-park"))["tasks"]
    expect_own_goroutines(tasks, 200, results / f"go-{version}-park")
    expect_growth(load(results, f"go-{version}-grow"), ENOUGH)
    trace = load(results, f"go-{version}-label")
    for function, labels in LABELS.items():
        samples = trace.within(function)
        assert samples and all(sample["labels"] == labels for sample in samples), function


@pytest.mark.parametrize("name", ["own", "foreign", "released"])
def test_both_architectures_read_a_trace_alike(results, name):
    folder = results / f"reading-{name}"
    assert any(user_part(sample) for sample in load(results, folder.name).samples)
    for index, words in enumerate(READINGS):
        with open("ours", "wb") as ours:
            ringside(*words.split(), TRACE, cwd=folder, stdout=ours)
        assert Path("ours").stat().st_size > 0
        run("cmp", "ours", folder / f"{index}.out")


@pytest.mark.parametrize("name, start", [("node", node), ("java", java)])
def test_jit(jit_results, name, start):
    language = start()
    outer = language.outer.replace("_*clone3?", "thread_start")
    stacks = [stack for stack in busiest_thread(load(jit_results, name)) if "crunch" in stack]
    expect_share(stacks, f"{outer};{language.work}", at_least=300)
    expect_no_complaint(jit_results)


def test_java(jit_results):
    trace = load(jit_results, "java-shapes")
    test_jvm.expect_shapes(trace)
    test_jvm.expect_true_calls(trace)
    test_jvm.expect_no_leftover(load(jit_results, "java-leftover"))
    language = java()
    language.outer = language.outer.replace("_*clone3?", "thread_start")
    expect_napper(jit_results, "java-nap", language)


@pytest.mark.parametrize("tier", ["interpreter", "sparkplug", "turbofan"])
def test_node_snapshot(jit_results, tier):
    expect_own_backtrace(output(jit_results, f"node-{tier}"),
                         (jit_results / f"node-{tier}/backtrace").read_text(), tier == "turbofan")


def test_node_leaves_and_builtins(jit_results):
    stacks = busiest_thread(load(jit_results, "node-scenes"))
    expect_whole_and_named([stack.split(";") for stack in stacks])
    for leaf, callers in [("crunch", "branches;choose;(left|right)|resuming;toJSON;next;produce"),
                          ("RegExp", "matching;test")]:
        paths = [";".join(runtime_names(stack.split(";"))) for stack in stacks
                 if stack.endswith((f";{leaf}_[i]", f";{leaf}_[j]"))]
        expect_share(paths, f".*;main;repeat;({callers});{leaf}")
