"""Profiles for `go build -pgo`, as Go's own tools read them."""
import functools
import os
import re
import shutil
import sys
from collections import Counter
from pathlib import Path

import pytest

from export_readers import Pprof
from harness import WORKLOADS, finish, need, program, ringside, run, spawn
from languages.go import go_variables
from runtimes import conda, new_folder
from services import Server
from trace_format import uleb
from traces import record
from written import Written

SHAPES = WORKLOADS / "guided/shapes.go"
STRIPPED = "-ldflags=-s -w"
slow = pytest.mark.runtimes


def go(package, *arguments, status=0, cgo=False, **options):
    """The first run of a tool compiles it."""
    need(*([] if package else ["go"]))
    tool = conda(package) / "bin/go" if package else "go"
    variables = {**go_variables(), "CGO_ENABLED": str(int(cgo))}
    return finish(spawn(tool, *arguments, env=variables, **options), status, timeout=600)


@functools.cache
def built(package, source, *flags):
    output = new_folder() / "app"
    go(package, "build", *flags, "-o", output, source, cgo="external" in "".join(flags))
    return output


def install(package, source, *flags):
    shutil.copy(built(package, source, *flags), "app")
    return "./app"


def calls(path):
    """The weight of each caller, line offset and callee, as the compiler gets them."""
    _, *lines = go("go", "tool", "preprofile", "-i", path).stdout.splitlines()
    return Counter({(caller, int(rest.split()[0]), callee): int(rest.split()[1])
                    for caller, callee, rest in zip(lines[::3], lines[1::3], lines[2::3])})


def refusal(path):
    return go("go", "tool", "preprofile", "-i", path, status=1).stderr


def format_library(package):
    """The arguments for gofmt, with its own profiler on."""
    root = Path(go(package, "env", "GOROOT").stdout.strip())
    return ["-cpuprofile", "own.pprof", "-l", *(root / "src" / name for name in (
        "net", "runtime", "crypto", "syscall", "cmd/compile/internal/ssa"))]


def trace_like(own, module):
    """A trace with the addresses in the stacks of Go's own profile, and no names."""
    trace = Written()
    number = trace.define("module", path=module["path"], go_build_id=module["go_build_id"],
                          build_id=bytes.fromhex(module["build_id"]))
    first = own.profile.mapping[0]
    is_fixed = Path("app").read_bytes()[16] == 2
    link_address = int.from_bytes(Path("app").read_bytes()[80:88], "little") & ~0xfff
    bias = 0 if is_fixed else first.memory_start - first.file_offset - link_address
    for sample in own.profile.sample:
        stack = 0
        for at in reversed(sample.location_id):
            frame = trace.define("frame", module=number, function=own.frames[at][0].address - bias)
            stack = trace.define("stack", parent=stack, frames=uleb(frame))
        for _ in range(sample.value[0]):
            trace.event("sample", **trace.who(10), stack=stack, weight=1)
            trace.samples += 1
    return trace.save("like.trace")


@slow
@pytest.mark.parametrize("package, flags", [
    ("go", ()), ("go", (STRIPPED,)), ("go", ("-buildmode=pie", "-trimpath", STRIPPED)),
    ("go", ("-buildmode=pie", f"{STRIPPED} -linkmode=external")), ("go-1.21", (STRIPPED,))])
def test_the_hot_calls_of_gofmt_are_those_of_its_own_profile(package, flags):
    trace = record(install(package, "cmd/gofmt", *flags), *format_library(package))
    ringside("export", "-o", "default.pgo")
    ours, theirs = calls("default.pgo"), calls("own.pprof")
    assert theirs.total() > 100
    # Go's timer is a signal, and on a busy machine it often lands just after the one that preempts.
    for call in {call for call, _ in ours.most_common(20) + theirs.most_common(20)
                 if call[2] != "runtime.asyncPreempt"}:
        expected = ours[call] / ours.total() * theirs.total()
        assert abs(theirs[call] - expected) < 5 + 5 * expected ** 0.5, call

    # The two profilers sample different moments. From the same addresses, every call is the same.
    module = next(each for each in trace.of_type("module") if each["path"].endswith("/app"))
    ringside("export", "-o", "like.pgo", trace_like(Pprof("own.pprof"), module))
    assert calls("like.pgo") == theirs


def offset_in_shapes(function, text):
    lines = SHAPES.read_text().splitlines()
    start = next(number for number, line in enumerate(lines) if function in line)
    return next(number for number, line in enumerate(lines[start:]) if text in line)


@slow
@pytest.mark.parametrize("flags", [(), (STRIPPED,)])
def test_go_acts_on_it(flags):
    ringside("record", "--off-cpu", "-o", "default.pgo", install("go", SHAPES, *flags), 1000)
    hot = {call for call, weight in calls("default.pgo").items() if weight > 10}
    generic = "main.fold[go.shape.struct { main.inner main.local·1 }]"
    assert hot >= {
        ("main.measure", offset_in_shapes("func measure", "each.area"), "main.square.area"),
        ("main.square.area", offset_in_shapes("(s square)", "mix("), "main.mix"),
        ("main.main.func1", offset_in_shapes("func(item pair", "mix("), "main.mix"),
        (generic, offset_in_shapes("func fold", "step(item"), "main.main.func1")}
    assert any(caller == "syscall.RawSyscall6" for caller, _, _ in hot), "the kernel's time is lost"

    # A method that may not be inlined is not worth the compiler's while.
    Path("shapes.go").write_text(SHAPES.read_text().replace("//go:noinline\nfunc (s", "func (s"))
    remarks = go("go", "build", "-pgo=default.pgo", "-gcflags=-m", "shapes.go").stderr
    assert "PGO devirtualizing interface call each.area to square.area" in remarks
    go("go", "tool", "pprof", "-top", "default.pgo")


@slow
def test_it_merges_with_a_profile_of_go_itself():
    record(install("go", "cmd/gofmt"), *format_library("go")[:4])
    ringside("export", "-o", "ours.pgo")
    go("go", "tool", "pprof", "-proto", "-symbolize=none", "-output=default.pgo", "ours.pgo",
       "own.pprof")
    assert calls("default.pgo") == calls("ours.pgo") + calls("own.pprof")


@slow
def test_plain_pprof_is_right_or_is_refused():
    record("sh", "-c", f"{program('-g', output='other')} 50; {install('go', SHAPES, STRIPPED)} 300")
    ringside("export", "--lines", "-o", "lines.pb.gz")
    call = "main.square.area", offset_in_shapes("(s square)", "mix("), "main.mix"
    assert calls("lines.pb.gz")[call] > 10
    ringside("export", "-o", "bare.pb.gz")
    assert "missing Function.start_line" in refusal("bare.pb.gz")
    # The other program still has start lines, and one is enough for Go to trust them all.
    os.unlink("app")
    ringside("export", "--lines", "-o", "gone.pb.gz")
    assert "missing Function.start_line" in refusal("gone.pb.gz")


@slow
def test_the_profile_of_the_daemon_is_refused():
    app = spawn(install("go", SHAPES), 60000)
    with Server("-p", app.pid) as server:
        Path("served.pb.gz").write_bytes(server.fetch("/debug/pprof/profile?seconds=1"))
    assert "missing Function.start_line" in refusal("served.pb.gz")


@slow
def test_a_program_that_is_elsewhere():
    record(install("go-1.21", SHAPES, STRIPPED), 200)
    os.mkdir("kept")
    os.rename("app", "kept/any-name")
    assert "/app is not on this machine" in ringside("export", "-o", "a.pgo", status=1).stderr
    install("go-1.21", SHAPES)
    assert "/app has been replaced" in ringside("export", "-o", "a.pgo", status=1).stderr
    assert not Path("a.pgo").exists()
    for _ in range(2):
        result = ringside("export", "--debug-dir=kept", "-o", "a.pgo")
        assert "the profile is of app" in result.stderr
    assert calls("a.pgo")


@slow
def test_a_debug_file_lacks_the_table_and_a_server_has_it(monkeypatch):
    trace = record(install("go", SHAPES), 200)
    [build_id] = {each["build_id"] for each in trace.of_type("module") if each["go_build_id"]}
    run("objcopy", "--only-keep-debug", "app", "app.debug")
    os.makedirs(f"served/buildid/{build_id}")
    os.rename("app", f"served/buildid/{build_id}/executable")
    monkeypatch.delenv("DEBUGINFOD_URLS", raising=False)
    assert "only its debug file" in ringside("export", "-o", "a.pgo", status=1).stderr
    ringside("export", "--debug-dir=served", "-o", "a.pgo")

    server = spawn(sys.executable, "-um", "http.server", 0, "--bind=127.0.0.1", "-d", "served")
    port = re.search(r"port (\d+)", server.stdout.readline())[1]
    monkeypatch.setenv("DEBUGINFOD_URLS", f"http://127.0.0.1:{port}")
    monkeypatch.setenv("DEBUGINFOD_CACHE_PATH", os.path.abspath("cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    ringside("export", "-o", "b.pgo")
    assert calls("a.pgo") == calls("b.pgo") != Counter()


def test_a_stripped_program_has_lines_and_inlined_frames():
    record(install(None, SHAPES, STRIPPED), 300)
    result = ringside("export", "--lines", "-o", "out.pb.gz")
    assert "app" not in result.stderr
    lines = SHAPES.read_text().splitlines()
    leaves = [stack[-2:] for _, stack in Pprof("out.pb.gz").stacks("samples")
              if stack[-1].name == "main.mix"]
    assert {caller.name for caller, _ in leaves} == {"main.square.area", "main.main.func1"}
    for caller, leaf in leaves:
        assert caller.file == leaf.file == str(SHAPES)
        assert "mix(sum" in lines[caller.line - 1] and "2654435761" in lines[leaf.line - 1]

    is_old = int(re.search(r"go1\.(\d+)", go(None, "version").stdout)[1]) < 20
    result = ringside("export", "-o", "default.pgo", status=int(is_old))
    assert ("Go 1.19 or older" if is_old else "the profile is of app") in result.stderr
    assert "use --format go-pgo" in ringside("export", "-o", "a.afdo", status=1).stderr


@pytest.mark.parametrize("build_id", ["", "redacted"])
def test_a_program_that_cannot_be_told_from_another_build(build_id):
    install(None, SHAPES, f"-ldflags=-buildid={build_id}")
    run("objcopy", "--remove-section=.note.gnu.build-id", "app")
    record("./app", 50)
    assert "/app has no build id" in ringside("export", "-o", "default.pgo", status=1).stderr


def test_what_is_not_for_go():
    record(program("-g"), 50)
    assert "/app is not Go" in ringside("export", "-o", "default.pgo", status=1).stderr
    assert "only CPU time" in ringside("export", "--measure=wall", "-o", "a.pgo", status=2).stderr
    assert not list(Path().glob("*.pgo"))
