"""A recording's options mean the same on a command line, in a variable and in the protocol."""
import os
import re

from daemon_cases import worker
from daemons import Daemon
from faults import ALLOCATE, Plan, failing_allocator
from harness import program, ringside
from traces import Trace

# The long options, and the same in the protocol.
MISTAKES = [
    ({"freq": 0}, {"frequency": 0}),
    ({"freq": 9, "count": 9}, {"frequency": 9, "period": 9}),
    ({"duration": "soon"}, {"duration": "soon"}),
    ({"unwind": "magic"}, {"unwind": "magic"}),
    ({"async-events": "all"}, {"async_events": "all"}),
    ({"event": "faults,luck"}, {"event": "faults,luck"}),
    ({"event": "cpu-clock,faults", "count": 1}, {"event": "cpu-clock,faults", "period": 1}),
    ({"cgroup": "absent"}, {"cgroup": "absent"}),
]


def test_a_mistake_has_one_message_by_every_route(daemon):
    pid = worker().pid
    for typed, sent in MISTAKES:
        reply = daemon.ask("start", name="web", options={"pids": [pid], **sent})
        assert reply["code"] == "bad-request"
        line = f"ringside: {reply['message']}\n"
        words = ["-p", pid, *(f"--{name}={value}" for name, value in typed.items())]
        assert ringside("record", *words, status=2).stderr == line
        assert ringside("daemon", "--socket=other.sock", *words, status=2).stderr == line
        assert daemon.ctl("start", "web", *words, status=2).stderr == line
        variables = {f"RINGSIDE_{name.upper().replace('-', '_')}": str(value)
                     for name, value in {"pid": pid, **typed}.items()}
        assert ringside("daemon", "--socket=other.sock", status=2,
                        env={**os.environ, **variables}).stderr.endswith(f": {reply['message']}\n")


def test_several_events_by_every_route():
    pid = worker().pid

    def sampling(name):
        return [daemon.recording(name)[key] for key in ("event", "frequency")]

    variables = {**os.environ, "RINGSIDE_EVENT": "faults,cpu-clock"}
    with Daemon("-p", pid, env=variables) as daemon:
        assert sampling("main") == ["page-faults,cpu-clock", 999]
        daemon.ctl("set", "main", "--off-cpu", "--async", "-F", 99)
        assert "; page-faults,cpu-clock at 99 Hz, and waits, and async tasks\n" in \
            daemon.ctl("status").stdout
        assert daemon.refusal("set", "main", "-e", "faults", "-e", "minor-faults") == "bad-request"
        assert "only one of --async and --no-async" in daemon.ctl(
            "set", "main", "--no-async", "--async-events=tasks", status=2).stderr
        daemon.ctl("set", "main", "--no-off-cpu", "-e", "faults", "-e", "minor-faults,page-faults")
        assert sampling("main") == ["page-faults,minor-faults", 99]

        saving = "-p", pid, "--keep=1m", "--save-above=90", "-e", "faults"
        assert daemon.refusal("start", "busy", *saving) == "bad-request"
        daemon.start("busy", *saving, "-e", "cpu-clock")
        assert sampling("busy") == ["page-faults,cpu-clock", 999]
    with Daemon("-p", pid, "-e", "minor-faults", env=variables) as daemon:
        assert sampling("main") == ["minor-faults", 999]


def test_only_the_daemon_needs_utf_8(daemon):
    odd = os.fsdecode(b"\xff.trace")
    ringside("record", "-q", "-o", odd, program(output=os.fsdecode(b"\xfe")), 1)
    os.rename(odd, "plain.trace")
    assert "\\xfe" in Trace("plain.trace").info["target"]
    assert "UTF-8" in daemon.ctl("start", "web", "-p", daemon.pid, "-o", odd, status=2,
                                 errors="replace").stderr


def test_no_option_is_dropped_for_want_of_memory():
    """The refusal depends on each of the options, so it changes if one is lost."""
    plan, environment = Plan.create(), failing_allocator()

    def refusal(failing):
        plan.fail(ALLOCATE, failing)
        return ringside("record", "-e", "faults", "-e", "cpu-clock", "-c", 1, "-p", os.getpid(),
                        env=environment, status=None)

    usual = refusal(0).stderr
    assert "counts nanoseconds" in usual and plan.seen
    for failing in range(1, plan.seen + 1):
        result = refusal(failing)
        assert (result.returncode, result.stderr) == (2, usual) or (
            result.returncode == 1 and re.fullmatch("ringside: .*memory.*\n", result.stderr))
