"""Other files' tests, run on other kernels: those that depend most on the kernel."""
import os
import re
import shlex
import sys

import pytest

import qemu
from harness import BUILD, RINGSIDE

# Everything runs some twenty times slower there, the compiler too.
CHOSEN = {
    "stacks": "both_unwinders_do_their_part call_is_the_last_instruction "
              "kernel_frames_are_named_and_follow_user_frames "
              "every_page_fault_from_exec_to_exit_has_a_whole_stack",
    "targets": "command_with_children_and_orphans pid_takes_in_new_children "
               "all_in_a_pid_namespace reused_pid_is_another_process page_faults",
    "large_programs": "copies_share_the_pages_that_have_not_changed",
    "disturbed_frames": "samples_while_the_kernel_handles_probes "
                        "snapshot_below_a_return_probe",
    "arguments": "a_long_line_keeps_both_ends what_finds_no_room_is_counted",
    "perf_habits": "threads_alone_until_they_end",
    "loss": "loss_at_the_very_end_is_counted",
    "endings": "sigkill_leaves_a_readable_trace_and_nothing_else",
    "waits": "a_wait_that_began_earlier_keeps_its_stack_when_it_ends",
    "snapshot": "mutex_holders_and_deadlock exited_main_thread uninterruptible_sleep_in_vfork",
    "suspend": "every_thread_is_held_and_then_goes_on job_control "
               "the_lease_ends_a_hold_whose_owner_is_stopped",
    "32_bit": "snapshot_and_attach",
}
TESTS = os.environ.get("RINGSIDE_GUEST_TESTS", "").split() or [
    f"test_{file}.py::test_{name}" for file, names in CHOSEN.items() for name in names.split()]
LIMIT = 4 * 3600


def expect_to_pass(series, *arguments):
    command = ["env", f"RINGSIDE={RINGSIDE}", sys.executable, "-B", "-m", "pytest", *arguments]
    # Not qemu.OWN_CLOCK, which would leap ahead whenever the guest waits for a file.
    status, output = qemu.run_on_host_files(series, BUILD.parent, shlex.join(command), "-smp", 1,
                                            "-icount", "shift=2", limit=LIMIT)
    print(output)
    assert status == 0 and re.search(r"^\d+ passed(, \d+ deselected)? in ", output, re.M)


@pytest.mark.kernels
@pytest.mark.parametrize("series", qemu.SERIES)
def test_end_to_end(series):
    expect_to_pass(series, *(f"tests/e2e/{test}" for test in TESTS))


@pytest.mark.kernels
@pytest.mark.parametrize("series", ["5.10", "6.1"])
def test_each_runtime_on_the_oldest_kernel_of_each_tier(series):
    expect_to_pass(series, "-m", "not runtimes",
                   "tests/e2e/test_runtimes.py::test_chain_of_a_running_service")
