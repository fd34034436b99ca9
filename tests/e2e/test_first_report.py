"""What `ringside report` opens with, and perf's spellings, on traces whose answers are known."""
import pytest

from export_cases import Made
from harness import ringside
from traces import TRACE
from written import MS, Written, folded, reported, tables, written

START = "_start;libc.so.6:__libc_start_main;main;serve;route"
SERVER = {f"{START};orders;load;query;scan": 60, f"{START};orders;load;query;sort": 10,
          f"{START};health;ping": 20, f"{START};log": 10}
FRAMEWORK = "main;eval;run:<module>_[j];" + ";".join(
    f"eval;site-packages/web.py:layer{level}_[j]" for level in range(40))
BLOCK = "do_syscall_64_[k];schedule_[k]"


def last_words(rows):
    return [row.split()[-1] for row in rows if "%" in row]


def heading(*options):
    return ringside("report", *options).stdout.split("\n\n")[0].splitlines()


def test_frames_that_only_pass_time_on_are_left_out():
    written(SERVER)
    rows = tables()["By total time"]
    assert last_words(rows) == ["orders", "query", "scan", "health", "ping", "sort", "log"]
    assert rows[-1].startswith("Not shown: 6 ")
    assert len(tables("-n0")["By total time"]) == 13


def test_a_start_is_left_out_however_many_threads_and_programs_there_are():
    written({"a:_start;libc.so.6:__libc_start_main;a:main;a:compile;a:parse": 30,
             "b:_start;libc.so.6:__libc_start_main;b:main;b:link;b:copy": 30,
             "libc.so.6:clone3;libc.so.6:start_thread;reader;read": 25,
             "libc.so.6:clone3;libc.so.6:start_thread;writer;write": 15})
    assert last_words(tables()["By total time"]) == [
        "parse", "copy", "reader", "read", "writer", "write"]


def python_server(slow):
    trace = Written()
    trace.language = "cpython"
    trace.sample(f"{FRAMEWORK};eval;shop.py:orders_[j];eval;shop.py:total_[j];eval;hash", slow)
    return trace.sample(f"{FRAMEWORK};eval;shop.py:health_[j];eval", 100 - slow)


@pytest.mark.parametrize("slow", [70, 100])
def test_a_runtime_leads_with_its_own_functions(slow):
    python_server(slow).save()
    found = tables()
    assert list(found) == ["Python functions by self time", "Python functions by total time",
                           "By self time"]
    assert found["Python functions by self time"][0] == (
        f"{slow}.00% {slow}.00% {slow} shop.py total_[j]")
    assert last_words(found["Python functions by total time"])[:2] == ["orders_[j]", "total_[j]"]
    assert last_words(found["By self time"])[0] == "hash"
    assert list(tables("--frames=all")) == ["By self time", "By total time"]


def test_a_runtime_with_little_of_the_time_does_not_lead():
    python_server(70).sample("main;collect", 900).save()
    assert list(tables()) == ["By self time", "By total time"]


def test_functions_of_one_name_in_one_file_are_kept_apart():
    stacks = {"views.py:get_[j]@10+1": 5, "views.py:get_[j]@10+2": 1, "views.py:get_[j]@40+1": 3,
              "views.py:put_[j]@60+1": 1}
    written(stacks)
    assert [row.split()[2:] for row in tables("--by=function")["By self time"]] == [
        ["6", "views.py:10", "get_[j]"], ["3", "views.py:40", "get_[j]"],
        ["1", "views.py", "put_[j]"]]
    assert folded() == {"app;get_[j]": 9, "app;put_[j]": 1}


def waiting_server():
    trace = Written(off_cpu=True).thread(10, 10, "server").sample("main;parse", 10).idle(990)
    trace.wait(f"main;save;libc.so.6:fdatasync;libc.so.6:__syscall_cancel;{BLOCK}", running=200,
               blocked=500)
    trace.wait(f"main;loop;libc.so.6:epoll_wait;do_epoll_wait_[k];{BLOCK}", blocked=200,
               runnable=100)
    for tid in 11, 12, 13:
        trace.thread(10, tid, f"pool-{tid}").wait(
            f"work;take;libc.so.6:pthread_cond_wait;libc.so.6:futex_wait;{BLOCK}", tid=tid,
            blocked=1000)
    return trace


def test_waits_are_charged_to_user_code_and_idle_threads_are_apart():
    waiting_server().save()
    found = tables("--measure=wall")
    assert found["Where threads wait"] == [
        "50.00% 500 1 server fdatasync save main", "20.00% 200 1 server epoll_wait loop main",
        "10.00% 100 1 server [waiting for a CPU]_[k]"]
    assert [row.split()[::4] for row in found["By self time"][:3]] == [
        ["50.00%", "fdatasync"], ["20.00%", "epoll_wait"], ["20.00%", "parse"]]
    assert "[kernel]" not in "".join(tables("--measure=wall", "-n0")["By total time"])
    assert "[kernel]" not in str(tables("--measure=wall", "--by=module,dso"))
    assert found["Threads that only idle"] == [
        "100.00% 3,000 3 pool-11 pthread_cond_wait take work"]
    assert "3 threads only idle for 3.000 s" in "".join(heading("--measure=wall"))
    assert tables("--measure=wall", "--frames=all")["By self time"][0].startswith("92.50% 95.00%")
    assert tables("--measure=wall", "--thread=pool-*")["Where threads wait"] == (
        found["Threads that only idle"])


@pytest.mark.parametrize("stack", ["libc.so.6:pthread_mutex_lock",
                                   "libc.so.6:read;io_schedule_[k]"])
def test_a_thread_that_is_held_up_does_not_idle(stack):
    waiting_server().thread(10, 14, "stuck").wait(f"pay;{stack}", tid=14, blocked=1000).save()
    assert tables("--measure=off-cpu")["Where threads wait"][0].split()[3::2] == ["stuck", "pay"]


def test_a_thread_that_is_stuck_for_all_of_a_range_does_not_idle():
    trace = waiting_server().thread(10, 14, "backend")
    trace.wait("serve;libc.so.6:epoll_wait", tid=14, running=300, blocked=700).save()
    found = reported("--measure=off-cpu", "--from=400ms", "--to=900ms")
    assert "backend" in [row["thread"] for row in found["waits"]] and found["idle"]["threads"] == 3


def test_waits_in_one_function_are_told_apart_by_its_callers():
    trace = Written(off_cpu=True).idle(100)
    trace.wait("main;update;row_lock;latch;libc.so.6:poll", running=1, blocked=60)
    trace.wait("main;receive;latch;libc.so.6:poll", running=1, blocked=30).save()
    assert [(row["function"], row["callers"]) for row in reported("--measure=wall")["waits"]] == [
        ("latch", ["row_lock", "update", "main"]), ("latch", ["receive", "main"])]


def test_threads_that_all_idle_are_the_report():
    Written(off_cpu=True).idle(900).wait(f"main;libc.so.6:sleep;{BLOCK}", blocked=900).save()
    assert tables("--measure=wall")["Where threads wait"] == ["100.00% 900 1 app sleep main"]


def test_a_wait_whose_callers_are_missing_says_so():
    trace = Made(off_cpu=True, module="/lib/libc.so.6")
    trace.waited(90, "[incomplete: not captured];poll;schedule_[k]", blocked=90)
    trace.finish(100)
    assert tables("--measure=off-cpu")["Where threads wait"][0].endswith(
        " poll [incomplete: not captured]")
    assert "Waits with incomplete stacks have 0.090 s of it" in heading("--measure=off-cpu")


def test_a_runtime_waits_at_its_program_s_own_line():
    trace = Written(off_cpu=True)
    trace.language = "cpython"
    trace.idle(100).wait(
        f"{FRAMEWORK};eval;shop.py:pay_[j]@10+4;eval;lib/python3/queue.py:get_[j]@5+1;"
        f"eval;libc.so.6:sem_wait;{BLOCK}", running=20, blocked=80).save()
    assert tables("--measure=off-cpu")["Where threads wait"] == [
        "100.00% 80 1 app get_[j] pay_[j] nowhere/shop.py:14 "
        "layer39_[j] < layer38_[j] < layer37_[j]"]
    assert tables("--measure=off-cpu", "--by=line")["By line"] == [
        "100.00% 80 pay_[j] /nowhere/shop.py:14"]


def test_the_heading_names_the_programs_the_time_and_the_filters(monkeypatch):
    monkeypatch.setenv("TZ", "UTC")
    trace = Written(target="process 10").thread(10, 10, "postgres").thread(20, 20, "psql")
    trace.event("clock", monotonic=trace.now, utc=1_800_000_000_000 * MS)
    trace.thread(10, 11, "io").sample("main", 50).sample("main", 25, tid=11)
    trace.sample("main", 25, tid=20).idle(59_900).save()
    assert heading()[2:] == ["Programs: postgres 75%, psql 25%",
                             "Time: 2027-01-15 08:00:00 to 08:01:00 UTC"]
    assert heading("--thread=i*")[2::2] == ["Program: postgres", "Filters: --thread 'i*'"]


def test_callers_narrow_the_other_tables():
    trace = Written(off_cpu=True).thread(10, 11, "writer").thread(10, 12, "timer").idle(100)
    trace.wait("main;commit;lock", blocked=30, waker=11).wait("main;poll", blocked=60, waker=12)
    trace.wait("main;poll", tid=11, blocked=10, waker=12).save()
    found = tables("--callers=lock", "--by=waker,thread")
    assert found["By waker, in stacks with lock"] == ["100.00% 30 1 writer (11) app (10)"]
    assert found["By thread, in stacks with lock"] == ["30.00% 30 10 10 app"]


def test_a_longer_name_is_never_chosen_in_silence():
    written({"main;schedule_timeout_[k]": 1, "main;Cart.total;subtotal": 1})
    assert "this is schedule_timeout_[k], the" in ringside("report", "--callers=schedule").stderr
    assert "this is Cart.total, the" in ringside("report", "--callers=total").stderr
    assert ringside("report", "--callers=schedule_timeout").stderr == ""


def test_the_spellings_of_perf():
    trace = Written().thread(10, 10, "web").thread(10, 11, "io").thread(20, 20, "web")
    trace.sample("main;libc.so:read", 50).sample("main;libc.so:read", 20, tid=20)
    trace.sample("main;libc.so:read", 20, tid=11).sample("main", 10, tid=11).save("perf.data")
    assert tables("-i", "perf.data", "--stdio", "--no-children", "--sort", "comm,dso,sym") == {
        "Sorted by self time": ["70.00% 70 web libc.so read", "20.00% 20 io libc.so read",
                                "10.00% 10 io app main"]}
    assert tables("--input=perf.data", "-s", "overhead,dso, pid")["Sorted by self time"][2:] == [
        "10.00% 80.00% 10 app 10", "0.00% 20.00% 0 app 20"]
    assert list(tables("-i", "perf.data", "--no-children")) == ["By self time"]


def test_json_has_the_same_tables_whole():
    written({**SERVER, **{f"main;leaf{number}": 1 for number in range(100)}})
    data = reported()
    assert (data["measure"], data["unit"], data["total"], data["samples"]) == (
        "cpu", "nanoseconds", 200 * MS, 200)
    assert data["functions_by_self"][0] == {
        "function": "scan", "module": "app", "self": 60 * MS, "self_percent": 30, "total": 60 * MS,
        "total_percent": 30, "samples": 60}
    assert sum(row["self"] for row in data["functions_by_total"]) == data["total"]
    assert len(reported("-n3")["functions_by_self"]) == 3
    data = reported("--callers=query", "--by=thread", TRACE)
    assert [(row["function"], row["depth"]) for row in data["callers"]["query"][:2]] == [
        ("query", 0), ("load", 1)]
    assert [(row["tid"], row["value"]) for row in data["by_thread"]] == [(10, 70 * MS)]


def test_json_of_waits_and_of_nothing():
    waiting_server().save()
    data = reported("--measure=off-cpu")
    assert data["idle"] == {"threads": 3, "value": 3000 * MS}
    assert [(row["call"], row["function"], row["threads"]) for row in data["idle_waits"]] == [
        ("pthread_cond_wait", "take", 3)]
    assert sum(row["value"] for row in data["waits"] + data["idle_waits"]) == data["total"]
    assert reported("--focus=nothing")["functions_by_self"] == []
