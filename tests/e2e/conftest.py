"""Fixtures for all tests, and the counts that scripts/test adds up."""
import os
import signal
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("daemons", "faults", "harness", "pages", "traces")

import daemons  # noqa: E402
import harness  # noqa: E402
from pages import driver, export, page, visit  # noqa: E402, F401


def pytest_addoption(parser):
    parser.addoption("--counts", help="write the numbers passed, failed and skipped to this file")


def pytest_configure(config):
    # An xdist worker inherits what is set here, and may run on a thread that cannot set it.
    if hasattr(config, "workerinput"):
        return
    # A background job and nohup ignore these, and so would every process that the tests start.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for number in signal.SIGHUP, signal.SIGQUIT:
        signal.signal(number, signal.SIG_DFL)


def pytest_terminal_summary(terminalreporter, config):
    def count(*outcomes):
        return sum(len(terminalreporter.stats.get(outcome, [])) for outcome in outcomes)

    if path := config.getoption("--counts"):
        Path(path).write_text(f"{count('passed')} {count('failed', 'error')} {count('skipped')}\n")


@pytest.fixture(scope="session", autouse=True)
def environment():
    if os.geteuid() != 0:
        pytest.skip("loading BPF needs root")
    for name in "SUDO_UID", "SUDO_GID":
        os.environ.pop(name, None)
    # It would cut the names in tables. readline, which pytest loads, sets it behind os.environ.
    os.environ.pop("COLUMNS", None)
    os.unsetenv("COLUMNS")
    # A sanitizer's default status, 1, would pass for an ordinary error.
    os.environ.update(LC_ALL="C", ASAN_OPTIONS="exitcode=99", UBSAN_OPTIONS="exitcode=99",
                      TSAN_OPTIONS="exitcode=99 halt_on_error=1")
    os.umask(0o022)


@pytest.fixture(autouse=True)
def folder(monkeypatch):
    """Each test runs in a folder of its own, which other users can enter, unlike tmp_path."""
    with tempfile.TemporaryDirectory(prefix="ringside-") as name:
        os.chmod(name, 0o755)
        monkeypatch.chdir(name)
        yield Path(name)
        harness.end_processes()


@pytest.fixture(params=["auto", "user"])
def unwind(request):
    return f"--unwind={request.param}"


@pytest.fixture
def daemon(folder):
    with daemons.Daemon() as running:
        yield running
