"""What the page leads with, in Chromium: a stall's cause, the frames that matter, and who ran."""
from selenium.webdriver import Keys

from export_cases import report
from pages import table
from trace_format import uleb
from written import Written

FLASK = "usr/lib/python3/dist-packages/flask.py"
WORKER = f"libc.so.6:start;python:eval;run.py:<module>_[j];{FLASK}:serve_[j]"
REQUEST = ";".join([WORKER, *(f"python:call;{FLASK}:layer{depth}_[j]" for depth in range(40))])
EPOLL = "WaitEventSetWait;libc.so.6:epoll_wait;do_epoll_wait_[k]"


def block(trace, stack, length):
    return trace.idle(length).wait(stack, running=1, blocked=length)


def python_server():
    """It waits for work, once for long. One request in ten sleeps, and some work around that."""
    trace = Written(off_cpu=True, frequency=1000)
    trace.language = "cpython"
    for request in range(50):
        block(trace, f"{WORKER};{FLASK}:wait_[j];libc.so.6:select", 900 if request == 25 else 5)
        trace.sample(f"{REQUEST};shop.py:fast_[j];python:add;page_fault_[k]")
        if request % 10 == 9:
            trace.sample(f"{REQUEST};{FLASK}:parse_[j]", 30)
            block(trace, f"{REQUEST};shop.py:stock_[j]@11+1;{FLASK}:retry_[j];python:sleep;"
                         "do_nanosleep_[k]", 60)
    trace.sample("libc.so.6:start;python:finalize;exit_[k]").save()


def labels(page):
    """What the timeline's rows say."""
    return page.script("""const drawn = [];
        const context = document.querySelector('#lanes').getContext('2d');
        context.fillText = text => drawn.push(text);
        document.querySelector('#lanes-scroller').dispatchEvent(new Event('scroll'));
        delete context.fillText;
        return drawn""")


def is_in_sight(page, depth):
    return page.script("""const {scrollTop, clientHeight} = document.querySelector('#scroller');
        const y = 20 * arguments[0];
        return scrollTop <= y && y + 20 <= scrollTop + clientHeight""", depth)


def test_a_stall_names_its_handler_and_brings_it_into_view(export):
    python_server()
    page = export()
    assert page.text("#stall-count") == "5 stalls, up to 91.0 ms" and not is_in_sight(page, 43)
    page.keys("s")
    assert "91.0 ms · waiting in stock_[j]" in labels(page) and is_in_sight(page, 43)
    assert page.text("#lines-name") == "stock_[j]" and page.texts(".hottest .place") == ["12"]
    page.keys("F")
    assert is_in_sight(page, 85) and list(table(page))[0] == "sleep"


def test_a_choice_of_frames(export):
    python_server()
    page = export()
    assert page.text("#frames [aria-pressed=true]") == "Runtime"
    assert table(page) == report("--frames=runtime")
    page.keys("/fast")
    assert is_in_sight(page, 43)
    page.keys(Keys.ESCAPE, "/page_fault")
    assert page.text("#matches") == "only in hidden frames"
    page.keys(Keys.ESCAPE)
    for frames in "user", "all":
        page.click(f"[value={frames}-frames]")
        assert table(page) == report(f"--frames={frames}")
    page.travel(-1)
    page.reload()
    assert table(page) == report("--frames=user")
    page = export("--frames=user")
    assert page.texts("#frames button") == ["User", "Runtime"]
    assert table(page) == report("--frames=user")
    assert not export("--frames=runtime").find("#frames").is_displayed()


def test_a_lock_wait_in_a_narrow_export(export):
    """It has most of the page, and goes through the same function as the wait for work."""
    trace = Written(off_cpu=True, frequency=1000)
    for statement in range(400):
        block(trace, f"_start;main;read_command;{EPOLL}", 4).sample("_start;main;execute")
        if statement == 200:
            block(trace, f"_start;main;execute;LockAcquire;ProcSleep;WaitLatch;{EPOLL}", 700)
    trace.save()
    page = export("--from=900ms", "--to=1800ms", "--measure=off-cpu")
    assert page.text("#stall-count") == "1 stall of 700 ms"
    assert "700 ms · waiting in ProcSleep" in labels(page)
    assert list(table(page)) == ["epoll_wait", "execute", "read_command", "WaitEventSetWait",
                                 "WaitLatch", "ProcSleep", "LockAcquire", "main", "_start",
                                 "do_epoll_wait_[k]"]
    page.click("th:nth-child(2) button")
    assert list(table(page))[0] == "epoll_wait"
    assert "700 ms · ProcSleep" in labels(export(size=(480, 800)))


def test_a_build(export):
    """Each compiler has one long pass among many, but no loop that it holds up."""
    trace = Written(target="make -j2", frequency=1000)
    module = trace.define("module", path="/nowhere/cc1", build_id=b"\x12" * 20)
    unnamed = trace.define("stack", frames=uleb(trace.define("frame", module=module, function=64)))
    for pid, file in (20, "gun.c"), (21, "zran.c"):
        trace.event("exec", pid=pid, name="cc1")
        trace.event("process", pid=pid, command=f"/lib/cc1 -quiet -o /tmp/cc{pid}.s src/{file} -O2")
        trace.thread(pid, pid, "cc1")
        for step in range(450):
            trace.sample(f"main;pass{step};walk", 40 if step == 200 else 1, tid=pid)
        for _ in range(60):
            trace.idle(1).event("sample", pid=pid, tid=pid, stack=unnamed, weight=1_000_000)
        trace.samples += 60
    trace.thread(30, 30, "ld").sample("main", 2, tid=30).save()
    page = export()
    assert (page.text("#title"), page.text("#programs")) == ("make", "cc1, ld")
    assert page.find("#unnamed").text == (
        "11% is in code with no names, as in cc1, which is stripped of its symbols. "
        "`ringside report` prints the remedy.")
    assert not page.find("#stalls").is_displayed() and not page.find("#frames").is_displayed()
    assert "cc1" in labels(page) and "gun.c" not in page.text("#process")
    page = export("--arguments")
    assert {"cc1 gun.c", "cc1 zran.c", "ld"} <= set(labels(page))
    assert page.texts("#process option")[1].startswith("cc1 gun.c (20)")
    assert page.tip_at(-0.1, lane=1)[0][:2] == [
        "Thread cc1 zran.c (21)", "/lib/cc1 -quiet -o /tmp/cc21.s src/zran.c -O2"]
