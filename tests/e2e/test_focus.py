"""--focus, --ignore, --frames and patterns for --thread, in reports and in exports."""
import re

import pytest

from export_readers import Otlp, Pprof
from harness import ringside
from written import MS, Written, folded, tables, written

STACKS = {"main;parse;libc.so:malloc": 30, "main;parse": 10, "main;draw;libc.so:malloc": 15,
          "main;draw;libc.so:malloc;brk_[k]": 5, "main;draw;fill": 40}
MIXED = {"main;eval;serve_[j];eval;pay_[j];libc.so:read;vfs_read_[k]": 6,
         "main;eval;serve_[j];eval": 3, "main;start;mmap_[k]": 2, "kthread_[k];flush_[k]": 1}


def total(*options):
    return sum(folded(*options).values())


@pytest.mark.parametrize("options, samples", [
    (["--focus=parse"], 40), (["--ignore=parse"], 60), (["--focus=parse", "--focus=fill"], 80),
    (["--focus=draw", "--ignore=malloc"], 40), (["--ignore=fill", "--ignore=brk"], 55),
    (["--focus=^(parse|fill)$"], 80), (["--focus=(?i)PARSE"], 40), ([r"--focus=^\w{3}$"], 5),
    (["--focus=brk_[k]"], 5), ([r"--focus=_\[k\]$"], 5), (["--focus", " fill\n"], 40),
    (["--focus=^k"], 0), (["--focus=libc"], 0), (["--focus=brk", "--frames=user"], 5)], ids=str)
def test_stacks_are_kept_or_dropped(options, samples):
    written(STACKS)
    assert total(*options) == samples


@pytest.mark.parametrize("name", ["net/http.(*conn).serve", "vector<int>::operator[]", "xz+0x41f0",
                                  "iterator::operator++", "main.Sum[go.shape.int]", "operator||",
                                  "operator()"])
def test_a_name_can_be_pasted(name):
    written({f"main;app:{name}".replace("::", "__"): 3, "main;operator new": 4})
    assert total("--focus", name.replace("::", "__")) == 3


@pytest.mark.parametrize("option, words", [
    ("--focus=(", "missing closing parenthesis"), ("--ignore=*alloc*", "needs no \\*"),
    ("--focus=", "empty"), (r"--focus=(a)\1", "back references"), ("--frames=few", "all, user or"),
    ("--focus=" + "a" * 5000, "longer than 4096")], ids=lambda text: text[:20])
def test_wrong_patterns_are_refused(option, words):
    assert re.fullmatch(f"ringside: --.*{words}.*\n", ringside("report", option, status=2).stderr)


def test_no_pattern_takes_long_or_fails_in_silence():
    written({"a" * 200 + "!": 1, "main": 2})
    assert total("--ignore=^(a+)+$") == 3
    assert "too intricate" in ringside("report", r"--focus=m\Kain", status=1).stderr


def test_a_kept_stack_has_only_its_own_part_of_the_running_time():
    trace = Written(off_cpu=True).sample("main;parse", 10).sample("main;draw", 30).idle(160)
    trace.wait("main;parse;read", running=40, blocked=50)
    trace.wait("main;draw;poll", running=40, blocked=70)
    trace.wait("main;nap", tid=11, running=7, blocked=3).save()
    everything = folded("--measure=wall")
    kept, rest = (folded("--measure=wall", f"--{how}=parse") for how in ("focus", "ignore"))
    assert kept == {"app;main;parse": 20_000, "app;main;parse;read": 50_000}
    assert {**kept, **rest} == everything and len(kept) + len(rest) == len(everything)
    ringside("export", "--focus=parse", "-o", "out.pb.gz")
    assert Pprof("out.pb.gz").total("wall") == 70 * MS
    script = ringside("export", "--focus=parse", "--measure=wall", "-fperf-script").stdout
    assert sum(map(int, re.findall(r"(\d+) wall-clock", script))) == 70 * MS
    assert [row.split()[1] for row in tables("--by=waker", "--focus=parse")["By waker"]] == ["50"]


def test_frames():
    written(MIXED)
    assert folded("--frames=all") == folded()
    assert folded("--frames=user") == {
        "app;main;eval;serve_[j];eval;pay_[j];read": 6, "app;main;eval;serve_[j];eval": 3,
        "app;main;start": 2, "app": 1}
    assert folded("--frames=runtime") == {
        "app;serve_[j];pay_[j]": 6, "app;serve_[j]": 3, "app;main;start;mmap_[k]": 2,
        "app;kthread_[k];flush_[k]": 1}


@pytest.mark.parametrize("name, reader", [("out.pb.gz", Pprof), ("out.otlp", Otlp)])
def test_other_formats_follow(name, reader):
    written(MIXED)
    ringside("export", "--frames=runtime", "--focus=eval", "-o", name)
    assert reader(name).folded("cpu") == {"serve;pay": 6 * MS, "serve": 3 * MS}


@pytest.mark.parametrize("wanted, kept", [
    ("worker-*", "worker-1 worker-12"), ("worker-?", "worker-1"), ("worker-[0-9]", "worker-1"),
    (r"worker-\d+", "worker-1 worker-12"), ("^GC", "GC Thread#0"), ("t|worker-1", "t worker-1"),
    ("worker", ""), ("[tasks]", ""), ("c++", "c++"), ("connection-pool-4", "connection-pool")])
def test_patterns_for_threads(wanted, kept):
    trace = Written()
    names = ["worker-1", "worker-12", "GC Thread#0", "t", "c++", "cc", "connection-pool"]
    for tid, name in enumerate(names, 10):
        trace.thread(10, tid, name).sample("main", tid=tid)
    trace.save()
    assert " ".join(sorted(stack.split(";")[0] for stack in folded("--thread", wanted))) == kept


def test_a_name_that_the_kernel_cut_gets_a_notice():
    written(STACKS)
    assert "every 'connection-pool'" in ringside("report", "--thread=connection-pool-4").stderr
