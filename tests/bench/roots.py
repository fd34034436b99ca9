"""Judges stacks by their roots, ours and perf's alike. A stack with no mark may still be short."""
import json
import re

# A stripped program's _start has no name, so it is known by what it calls.
GLIBC = re.compile(r"((?!\[incomplete)[^;]+;__libc_start_main[^;]*|\w*clone3?;start_thread"
                   r"|_start|_dl_start_user)(;.*)?")
# musl's loader, which is stripped, enters a program by a jump.
MUSL = re.compile(r"(_start|_dlstart)(;.*)?")


def our_stacks(rig, trace):
    """Each sample's user frames, root first and joined with `;`. An exiting thread has none."""
    records = map(json.loads, rig.call(rig.ringside, "dump", trace).splitlines())
    stacks = (";".join(name for name in record["stack"] if not name.endswith("_[k]"))
              for record in records if record["type"] == "sample")
    return [stack for stack in stacks if stack]


def perfs_stacks(rig, data):
    text = rig.call(*rig.perf, "script", "--no-inline", "--max-stack", 1024, "-F", "ip,sym",
                    "-i", data)
    # Addresses of 16 digits are the kernel's, or the mark with which perf ends some stacks.
    stacks = (";".join(reversed(re.findall(r"^\s*[0-9a-f]{1,15} (.*)", sample, re.M)))
              for sample in text.split("\n\n"))
    return [stack for stack in stacks if stack]


def percentage(root, stacks):
    return 100 * sum(bool(root.fullmatch(stack)) for stack in stacks) / len(stacks)
