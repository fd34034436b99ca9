"""When the kernel says no, the message names the real cause. test_kernels.py has more of these."""
import os
import re
import shutil
from pathlib import Path

import pytest

import compilers
from harness import RINGSIDE, STRACE, Worker, program, run, spawn, wait_until
from traces import Trace

# r0 = r9, which nothing has set at a program's start.
BAD_INSTRUCTION = bytes.fromhex("bf90000000000000")
CAPABILITIES = "+sys_admin,+sys_ptrace,+dac_override,+syslog"


def section_offset(bpf_object, name):
    sections = run("readelf", "--wide", "--sections", bpf_object).stdout
    return int(re.search(rf"\] {name} +PROGBITS +\w+ (\w+)", sections)[1], 16)


@pytest.mark.parametrize("tier, file, without", [("full", "ringside.bpf.o", ""),
                                                 ("basic", "ringside-basic.bpf.o", "loop")])
def test_a_refusal_by_the_verifier_is_our_bug(monkeypatch, tier, file, without):
    built = compilers.build("19")
    bpf_object = built.parent / "bpf" / file
    contents = bytearray(built.read_bytes())
    at = contents.index(bpf_object.read_bytes()) + section_offset(bpf_object, "perf_event")
    contents[at:at + len(BAD_INSTRUCTION)] = BAD_INSTRUCTION
    Path("broken").write_bytes(contents)
    Path("broken").chmod(0o755)
    monkeypatch.setenv("RINGSIDE_WITHOUT", without)

    message = run("./broken", "record", "true", status=1).stderr
    version = compilers.version(compilers.find("19"))
    assert (f"Linux {os.uname().release} refused the BPF programs of the {tier} tier, built by "
            f"clang {version} ") in message and "bug in Ringside" in message
    variable, command = re.search(r"from: sudo (\S+) ringside (\w+)$", message).groups()
    assert "R9 !read_ok" in run("env", variable, "./broken", command, status=1).stderr


@pytest.mark.parametrize("code", ["EPERM", "EACCES", "ENOSYS"])
def test_a_forbidden_system_call_is_not_our_bug(code):
    forbidding = [*STRACE, "-o", "/dev/null", "-e", f"inject=bpf:error={code}"]
    message = run("prlimit", "--memlock=65536", *forbidding, RINGSIDE, "record", "true",
                  status=1).stderr
    assert re.fullmatch("ringside: .*not allowed to load BPF programs; .*seccomp.*\n", message)


def test_in_a_pod_the_remedy_names_the_fields():
    message = run(*STRACE, "-o", "/dev/null", "-e", "inject=bpf:error=EPERM", RINGSIDE, "record",
                  "true", status=1, env={"KUBERNETES_SERVICE_HOST": "127.0.0.1"}).stderr
    assert re.search("securityContext.*chart.*seccompProfile.*appArmorProfile.*spc_t}`$", message)


def test_a_failure_after_the_load_is_not_blamed_on_the_verifier():
    run(*STRACE, "-o", "calls", "-e", "trace=bpf", RINGSIDE, "record", "true")
    first = next(number for number, call in enumerate(Path("calls").read_text().splitlines(), 1)
                 if "BPF_RAW_TRACEPOINT_OPEN" in call)
    message = run(*STRACE, "-o", "calls", "-e", f"inject=bpf:error=EACCES:when={first}", RINGSIDE,
                  "record", "true", status=1).stderr
    assert re.fullmatch("ringside: cannot start the BPF programs: .*security modules.*\n", message)


def recorder(memlock, target, output):
    """Without CAP_IPC_LOCK, and as a user who has no other perf buffers."""
    user = 100000 + os.getpid()
    return ["prlimit", f"--memlock={memlock}", "setpriv", f"--reuid={user}", f"--regid={user}",
            "--clear-groups", f"--inh-caps={CAPABILITIES}", f"--ambient-caps={CAPABILITIES}",
            "./ringside", "record", "-q", "-p", target.pid, "-o", output]


def start(*arguments):
    process = spawn(*recorder(*arguments))
    wait_until(lambda: process.poll() is not None or "rundown" in run(
        RINGSIDE, "dump", arguments[-1], status=None).stdout, "the recorder")
    assert process.poll() is None, process.stderr.read()
    return process


def buffer_sizes(process):
    ranges = re.findall(r"^(\w+)-(\w+) .*\[perf_event\]$",
                        Path(f"/proc/{process.pid}/maps").read_text(), re.M)
    return [int(end, 16) - int(begin, 16) for begin, end in ranges]


def test_recorders_of_one_user_share_its_locked_memory():
    shutil.copy(RINGSIDE, "ringside")
    worker = Worker(program())
    cpus, page = os.sysconf("SC_NPROCESSORS_ONLN"), os.sysconf("SC_PAGESIZE")
    # With no limit of their own, they use up the user's share, and then one is refused.
    share = int(Path("/proc/sys/kernel/perf_event_mlock_kb").read_text()) * 1024 * cpus
    least = cpus * (max(16384, page) + 3 * page)
    while share >= least:
        share -= sum(buffer_sizes(start(0, worker, f"{share}.trace")))
    message = run(*recorder(0, worker, "refused.trace"), status=1).stderr
    assert re.search("locked memory; `ulimit -l` allows 0 B.*CAP_IPC_LOCK", message)
    assert "sudo" not in message

    # One CPU's buffer could take all of this, and leave none for the others.
    small = start(f"0:{2 * least}", worker, "small.trace")
    sizes = buffer_sizes(small)
    assert sorted(sizes) == [2 * page] * cpus + [max(sizes)] * cpus
    worker.burn(200)
    small.terminate()
    assert small.wait() == 0
    Trace("small.trace").check().expect_work()
