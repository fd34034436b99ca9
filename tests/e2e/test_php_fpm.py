"""PHP-FPM, whose workers are forked, are not root, and forget all code after each request."""
import glob
import json
import os
import socket
import struct
from pathlib import Path

import pytest

from harness import children_of, ringside, run, spawn, stopped, wait_until
from runtimes import SOURCES, Language, command_of, expect_share, new_folder, stacks_of
from shares import expect_same_shares, expect_whole_and_named, runtime_names
from traces import Recorder, describe, user_part

slow = pytest.mark.runtimes
BEGIN, PARAMETERS, INPUT, OUTPUT = 1, 4, 5, 6
POOL = """
error_log = /tmp/log
[site]
user = nobody
group = nogroup
listen = /tmp/socket
pm = static
pm.max_children = 2
"""
# Two pages of one shape, so that their functions and strings get the same addresses.
TWIN = """<?php
class {0}Class {{
    static function {1}_method() {{ require_once 'leaves.php'; {1}_leaf(); }}
}}
{0}Class::{1}_method();
echo '[]';
"""
LEAVES = """<?php
function first_leaf() { for ($i = 0; $i < 2000000; $i++); }
function other_leaf() { for ($i = 0; $i < 2000000; $i++); }
"""


def fastcgi_record(kind, body=b""):
    return struct.pack(">BBHHH", 1, kind, 1, len(body), 0) + body


class Server:
    def __init__(self, *settings, pool=""):
        programs = sorted(glob.glob("/usr/sbin/php-fpm*"))
        if not programs:
            pytest.skip("php-fpm is not installed")
        files = new_folder(SOURCES / "site.php")
        (files / "pool.conf").write_text(POOL + pool)
        text = (Path(__file__).parents[2] / "docs/architecture.md").read_text()
        (files / "page.md").write_text(text[:12000])
        os.utime(files / "site.php", (1, 1))
        command = [programs[-1], "-F", "-y", "/mnt/pool.conf", *(f"-d{each}" for each in settings)]
        self.process = spawn(*command_of(Language(command, files, "", "", "")))
        self.pid = self.process.pid
        log = Path("tmp/log")
        wait_until(lambda: log.exists() and "ready to handle" in log.read_text(), "php-fpm")

    def add_page(self, name, text):
        """Opcache leaves out a file that has just been written."""
        Path("app", name).write_text(text)
        os.utime(Path("app", name), (1, 1))

    def get(self, page, query=""):
        pairs = {"SCRIPT_FILENAME": f"/mnt/{page}", "REQUEST_METHOD": "GET", "QUERY_STRING": query}
        parameters = b"".join(bytes([len(key), len(value)]) + (key + value).encode()
                              for key, value in pairs.items())
        output = b""
        with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as answer:
            connection.connect("tmp/socket")
            connection.sendall(fastcgi_record(BEGIN, struct.pack(">H6x", 1))
                               + fastcgi_record(PARAMETERS, parameters)
                               + fastcgi_record(PARAMETERS) + fastcgi_record(INPUT))
            while header := answer.read(8):
                _, kind, _, size, padding = struct.unpack(">BBHHBx", header)
                body = answer.read(size + padding)[:size]
                output += body if kind == OUTPUT else b""
        assert not output.startswith(b"Status"), output
        return json.loads(output.partition(b"\r\n\r\n")[2])


def need_libraries():
    for library in "PhpParser", "League/CommonMark":
        if not Path("/usr/share/php", library, "autoload.php").exists():
            pytest.skip(f"PHP's {library} is not installed")


def in_requests(trace):
    """A thread that is ending has no user stack."""
    return [stack for stack in map(user_part, trace.samples) if stack]


@pytest.mark.parametrize("jit", [None, pytest.param("tracing", marks=slow),
                                 pytest.param("function", marks=slow)])
def test_real_libraries_agree_with_excimer(jit):
    need_libraries()
    if "excimer" not in run("php", "-m").stdout:
        pytest.skip("php-excimer is not installed")
    server = Server(*([f"opcache.jit={jit}", "opcache.jit_buffer_size=64M"] if jit else []))
    server.get("site.php")
    recorder = Recorder("-q", "-p", server.pid, "-F", 997)
    theirs = []
    while len(theirs) < 700:
        theirs += [stack for stack in server.get("site.php", "oracle") if "serve" in stack]
    stacks = in_requests(recorder.stop())
    print("whole and named:", expect_whole_and_named(stacks), "of", len(stacks))
    ours = [names for names in map(runtime_names, stacks) if "serve" in names]
    # Excimer takes its sample at the next call or jump, and so moves time into small functions.
    main = {name for stack in theirs for name in stack[:5] if name and "{closure" not in name}
    main = [name for name in main if sum(name in stack for stack in theirs) >= len(theirs) / 20]
    assert len(main) >= 8
    for name, pair in sorted(expect_same_shares(ours, theirs, main).items()):
        print(f"{pair[0]:6.1%} {pair[1]:6.1%} {name}")


@pytest.mark.parametrize("jit", ["disable", "function"])
def test_fresh_workers_have_not_touched_the_shared_code(jit):
    """BPF cannot read a page of opcache's that the worker has not used, as those with names."""
    need_libraries()
    server = Server(f"opcache.jit={jit}", "opcache.jit_buffer_size=64M",
                    pool="pm.max_requests = 3")
    for _ in range(6):
        server.get("site.php")
    recorder = Recorder("-q", "-p", server.pid, "-F", 1999)
    for _ in range(24):
        server.get("site.php")
    trace = recorder.stop()
    assert len({sample["pid"] for sample in trace.samples}) >= 8
    print("whole and named:", expect_whole_and_named(in_requests(trace), at_least=200))


def test_the_jit_code_of_workers_that_have_ended_is_read_in_their_master():
    need_libraries()
    server = Server("opcache.jit=function", "opcache.jit_buffer_size=64M",
                    pool="pm.max_requests = 3")
    for _ in range(8):
        server.get("site.php")
    workers = children_of(server.pid)
    recorder = Recorder("-q", "-p", server.pid, "-F", 499)
    with stopped(recorder.process.pid):
        while set(workers) & set(children_of(server.pid)):
            server.get("site.php")
    stacks = [user_part(sample) for sample in recorder.stop().samples if sample["pid"] in workers]
    expect_share([";".join(stack) for stack in stacks if "execute_ex" in stack], "_start", 0.99, 20)


@pytest.mark.parametrize("opcache", [0, 1])
def test_reused_addresses_lend_no_name(opcache):
    """With opcache, the two are one file, and a restart of the cache comes between them."""
    server = Server(f"opcache.enable={opcache}")
    server.add_page("leaves.php", LEAVES)
    server.add_page("reset.php", "<?php opcache_reset(); echo '[]';")
    recorder = Recorder("-q", "-p", server.pid, "-F", 1999)
    for _ in range(8):
        for name in "first", "other":
            server.add_page("page.php", TWIN.format(name.title(), name))
            server.get("reset.php")
            server.get("page.php")
            server.get("page.php")
    stacks = stacks_of(recorder.stop().samples)
    for name in "first", "other":
        expect_share([stack for stack in stacks if f";{name}_leaf" in stack],
                     rf"_start;.*;execute_ex;\{{main\}}_\[j\];{name.title()}Class::{name}_method"
                     rf"_\[j\];{name}_leaf_\[j\]", 1, 30)


def test_idle_worker_has_no_frames_of_its_last_request():
    server = Server()
    server.add_page("page.php", "<?php function leave() { exit('[]'); } leave();")
    server.get("page.php")
    workers = Path(f"/proc/{server.pid}/task/{server.pid}/children").read_text().split()
    for worker in workers:
        wait_until(lambda: "accept" in ringside("snapshot", "-p", worker).stdout, "accept")
        threads = json.loads(ringside("snapshot", "--json", "-p", worker).stdout)["threads"]
        [stack] = stacks_of(threads)
        assert stack.startswith("_start;") and "_[j]" not in stack, describe([stack])
