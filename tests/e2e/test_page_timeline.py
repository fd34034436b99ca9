"""The page's timeline, in Chromium."""
import re

import pytest
from selenium.webdriver import Keys

from export_cases import charged_report, report
from harness import RINGSIDE, finish, need, run, spawn, wait_until
from pages import table
from traces import TRACE
from written import MS, Written


def copied_range(page):
    page.click("#copy-range")
    return page.clipboard().split()


def test_drag_selects_a_range(page):
    page.drag_time(0.75, 0.3)
    options = copied_range(page)
    time = r"2027-01-15T08:00:00(\.\d+)Z"
    start, end = re.fullmatch(f"--from {time} --to {time}", " ".join(options)).groups()
    assert (float(start), float(end)) == pytest.approx((0.3, 0.75), abs=0.003)
    for key, measure in ("2", "off-cpu"), ("1", "cpu"):
        page.keys(key)
        assert table(page) == charged_report(*options, f"--measure={measure}")
    page.drag_time(0.75, 0.9)
    assert re.fullmatch(rf"08:00:00{start:0<4} – 08:00:00\.(899|90\d) \(.*", page.text(".chip"))
    page.drag_time(0.1, 0.1)
    assert table(page) == report()


def test_clock_times_name_their_zone_and_follow_a_step(export, monkeypatch):
    trace = Written()
    for hours, name in (0, "before"), (2, "after"):
        utc = (1_800_000_000 + 3600 * hours) * 1000 * MS + 500 * MS * (hours > 0)
        trace.event("clock", monotonic=trace.now, utc=utc)
        trace.sample(name, 500)
    trace.save()
    monkeypatch.setenv("TZ", "IST-5:30")
    page = export()
    assert re.search(r"2027-01-15 13:30:00\S* to 15:30:0\S+ IST", page.text("#facts"))
    page.script("""window.drawn = [];
        CanvasRenderingContext2D.prototype.fillText = text => drawn.push(text)""")
    page.drag_time(0.6, 0.8)
    assert {"IST, UTC+5:30", "13:30:00.2", "15:30:00.8"} <= set(page.script("return drawn"))
    assert page.text(".chip").startswith("15:30:00.")
    assert table(page) == report(*copied_range(page)) == {"after": ("100.00%", "100.00%")}


def test_rows_show_each_state_and_its_stack(page):
    """The rows are the process server, its two threads, the process cron, and its thread."""
    assert [page.lane_color(part, 1) for part in (0.3, 0.9, 0.99)] == [
        "running", "waiting", "runnable"]
    assert [page.lane_color(part, 2) for part in (0.3, 0.65)] == ["waiting", "running"]
    for part, lane, state, stack in [
            (0.2, 1, "Running", ["main", "parse", "hash"]),
            (0.9, 1, "Waiting", ["main", "join", "schedule_[k]"]),
            (0.99, 1, "Runnable", ["main", "join", "schedule_[k]", "[waiting for a CPU]_[k]"]),
            (0.75, 2, "Running", ["main", "render", "write_[k]"])]:
        lines, frames = page.tip_at(part, lane)
        assert (lines[-1], frames) == (state, stack)
        assert float(lines[0].removeprefix("08:00:")) == pytest.approx(part, abs=0.002)


def test_selecting_on_a_row_narrows_the_graph(page):
    page.drag_time(0.45, 0.75, lane=2)
    assert page.chips()[0] == "Thread worker (11)"
    assert table(page) == report("--thread=11", *copied_range(page))
    page.keys(Keys.ESCAPE, Keys.ESCAPE)
    page.mouse(page.time_point(-0.1, lane=0), "down", "up")
    assert page.chips() == ["Process server (10)"] and table(page) == report("--pid=10")
    page.keys(Keys.DOWN)
    assert table(page) == report("--thread=10")
    page.keys(Keys.UP, Keys.ENTER)
    assert page.tip_at(-0.1, lane=1)[0][0] == "Process cron (20)"


def test_zooming_in_time(page):
    def edges():
        return [float(page.tip_at(part, 1)[0][0][6:]) for part in (0.001, 0.999)]

    page.drag_time(0.4, 0.6)
    page.click("#time-in")
    assert edges() == pytest.approx([0.38, 0.62], abs=0.004)
    page.click("#time-all")
    page.control_wheel(page.time_point(0.001), -100)
    assert edges() == pytest.approx([0, 0.64], abs=0.004)
    page.travel(-1)
    assert edges() == pytest.approx([0, 1], abs=0.004)


def repeat(trace, times, write):
    """As many calls of `write`, which must write the same bytes each time but the first."""
    trace.begin_chunk()
    write()
    chunk, size = trace.chunks[-1], len(trace.chunks[-1].contents)
    now, samples = trace.now, trace.samples
    write()
    chunk.contents += chunk.contents[size:] * (times - 2)
    chunk.last += (trace.now - now) * (times - 2)
    trace.now += (trace.now - now) * (times - 2)
    trace.samples += (trace.samples - samples) * (times - 2)


def serve(trace, minutes):
    for _ in range(minutes):
        repeat(trace, 15_000, lambda: [trace.sample(f"main;loop;{step}")
                                       for step in ("read", "call;get", "call;set", "write")])


@pytest.mark.parametrize("off_cpu", [False, True])
def test_a_stall_stands_out_in_twenty_minutes(export, off_cpu):
    trace = Written(off_cpu=off_cpu, frequency=1000)
    serve(trace, 5)
    trace.sample("main;loop;call;keys;match", 40).sample("main;loop;call;keys;next", 10)
    trace.sample("main;loop;call;keys", 47)
    serve(trace, 10)
    trace.idle(80)
    if off_cpu:
        trace.wait("main;loop;call;save;fsync_[k]", running=900_097, blocked=80)
    serve(trace, 5)
    trace.save()
    page = export()
    assert page.text("#stall-count") == "2 stalls, up to 97.0 ms"
    assert [page.lane_color(part + 0.001, 0) for part in (0.25, 0.5, 0.75)] == [
        "stall", "running", "stall"]
    lines, frames = page.tip_at(0.251, 0)
    assert lines[2] == "Stall of 97.0 ms: keys" and frames[-1] == "keys"
    page.mouse("down", "up")
    assert page.chips()[-1] == "Zoomed to keys"
    assert page.frame_at(4, 0.5) == "keys" and "97.0 ms · 97 samples" in page.text("#tip")
    page.keys("s")
    assert page.text("#stall-count") == "Stall 2 of 2: 80.0 ms"
    cause = "waiting in save" if off_cpu else "no samples"
    assert page.tip_at(0.5, 0)[0][2] == f"Stall of 80.0 ms: {cause}"
    assert ("fsync_[k]" in table(page)) == off_cpu


def test_a_stall_outlasts_many_longer_waits(export):
    """There are more runs than a page keeps, and nearly all are an idle thread's."""
    trace = Written(off_cpu=True, frequency=1000)
    trace.sample("main;get", 3).sample("main;keys", 97)
    for _ in range(12):
        repeat(trace, 10_000, lambda: trace.sample("main;tick", tid=11).sample("main;get").idle(198)
               .wait("main;poll", tid=11, running=1, blocked=199))
    trace.save()
    assert export().text("#stall-count") == "1 stall of 97.0 ms"


def test_a_stall_at_a_low_rate(export):
    """As the daemon samples. The server is otherwise nearly idle."""
    trace = Written()
    trace.change(period=10 * MS)
    for stack, count in [("tick", 1)] * 20 + [("keys", 10)] + [("tick", 1)] * 20:
        for _ in range(count):
            trace.idle(9).sample(f"main;{stack}", weight=10 * MS)
        trace.idle(500)
    trace.save()
    assert export().text("#stall-count") == "1 stall of 100 ms"


def test_steady_work_and_phases_are_no_stalls(export):
    trace = Written(frequency=1000)
    for phase in range(20):
        trace.sample(f"main;phase{phase}", 50)
    repeat(trace, 50,
           lambda: trace.sample("main;small", 30, tid=11).sample("main;large", 90, tid=11))
    trace.save()
    assert not export().find("#stalls").is_displayed()


def test_thousands_of_threads(export):
    trace = Written()
    for tid in range(1000, 6000):
        trace.thread(tid - tid % 50, tid, f"t{tid}").sample(f"main;f{tid % 7}", tid=tid)
    trace.save()
    page = export()
    assert page.text("#lanes-button") == "5,000 threads"
    assert page.find("#lanes-sheet").rect["height"] == 100 * 22
    page.script("document.querySelector('#lanes-scroller').scrollTop = 70 * 22")
    page.mouse(page.time_point(-0.17, lane=0), "down", "up")
    assert page.find("#lanes-sheet").rect["height"] == 150 * 22
    assert page.find("#lanes").rect["height"] < 200
    page.mouse(page.time_point(-0.1, lane=3), "down", "up")
    assert page.chips() == ["Thread t4502 (4502)"] and table(page) == report("--thread=4502")


def test_keys_stalls_redis(export, folder):
    """Redis's own log of slow commands is the judge."""
    need("redis-server", "redis-cli", "redis-benchmark")
    server = spawn("redis-server", "--port", 0, "--unixsocket", folder / "socket", "--save", "",
                   "--enable-debug-command", "yes")
    wait_until((folder / "socket").exists, "Redis")

    def ask(*command):
        return run("redis-cli", "-s", "socket", *command).stdout.split()

    def serve_for_a_while():
        run("redis-benchmark", "-s", "socket", "-q", "-t", "get", "-n", 100_000)

    ask("debug", "populate", 400_000)
    recorder = spawn(RINGSIDE, "record", "--off-cpu", "-p", server.pid, "-o", TRACE)
    wait_until(lambda: (folder / TRACE).exists() and (folder / TRACE).stat().st_size, "recording")
    serve_for_a_while()
    ask("slowlog", "reset")
    ask("keys", "none*")
    slow = int(ask("slowlog", "get", 1)[2]) / 1000
    serve_for_a_while()
    server.terminate()
    finish(recorder)
    page = export()
    found = []
    for _ in range(int(page.text("#stall-count").split()[0])):
        page.keys("s")
        if float(table(page).get("keysCommand", ["", "0%"])[1][:-1]) > 80:
            found.append(float(page.text("#stall-count").split()[-2]))
    assert found and max(found) == pytest.approx(slow, rel=0.3)
