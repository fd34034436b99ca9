"""A trace of each released format still opens, and says what that release said of it."""
import hashlib
import json
import re
from collections import Counter

import pytest

from harness import HERE, ringside
from traces import Trace

RELEASED = sorted((HERE / "released").glob("format-*.trace"))


def is_within(old, new):
    """Later releases may add members."""
    if isinstance(old, dict):
        return all(key in new and is_within(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(is_within, old, new))
    return old == new


def folded_lines(path, measure):
    return sorted(ringside("export", "-ffolded", "--measure", measure, path).stdout.splitlines())


@pytest.mark.parametrize("path", RELEASED, ids=lambda path: path.stem)
def test_it_reads_as_it_did(path):
    then = json.loads(path.with_suffix(".json").read_text())
    trace = Trace(path).check()
    assert is_within(then["info"], trace.info), trace.info
    assert Counter(record["type"] for record in trace.records) == then["records"]
    for measure, lines in then["folded"].items():
        assert folded_lines(path, measure) == lines
    for measure, digest in then.get("folded_sha256", {}).items():
        assert hashlib.sha256("\n".join(folded_lines(path, measure)).encode()).hexdigest() == digest


def test_one_has_padding():
    assert b"\x50\x2a\x4d\x18" in (HERE / "released/format-1-padded.trace").read_bytes()


def test_every_format_up_to_the_present_has_one():
    present, = re.fullmatch(r"ringside \d+\.\d+\.\d+\ntrace format (\d+)\n",
                            ringside("--version").stdout).groups()
    formats = {path.stem.removesuffix("-padded") for path in RELEASED}
    assert formats == {f"format-{n + 1}" for n in range(int(present))}
