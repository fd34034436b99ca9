"""Other files' cgroup tests in a guest, which can have the hierarchies that the host lacks."""
import re
import shlex
import sys

import pytest

import qemu
from harness import BUILD, RINGSIDE

TESTS = ["test_targets.py::test_cgroup",
         "test_targets.py::test_waits_count_only_while_inside_the_cgroup",
         "test_daemon_recordings.py::test_two_cgroups",
         "test_daemon_corners.py::test_a_cgroup_that_is_made_again_is_followed"]
# The guest starts with v2 alone. systemd gives its controllers to the groups below the root.
SET_UP = {
    "v1": "mkdir /run/v1; mount -t cgroup -o pids none /run/v1",
    "v1-named": "mkdir /run/v1; mount -t cgroup -o none,name=own none /run/v1",
    "v2": "echo +cpu +memory +pids >/sys/fs/cgroup/cgroup.subtree_control",
}


@pytest.mark.kernels
@pytest.mark.parametrize("kind", SET_UP)
def test_in_a_guest(kind):
    command = ["env", f"RINGSIDE={RINGSIDE}", sys.executable, "-B", "-m", "pytest",
               *(f"tests/e2e/{test}[{kind}]" for test in TESTS)]
    status, output = qemu.run_on_host_files(
        "6.12", BUILD.parent, f"set -e; {SET_UP[kind]}; {shlex.join(command)}",
        "-smp", 1, "-icount", "shift=2", limit=3600)
    print(output)
    assert status == 0 and re.search(rf"^{len(TESTS)} passed in ", output, re.M)
