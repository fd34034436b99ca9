"""A trace of each released format still opens, and says what that release said of it."""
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


@pytest.mark.parametrize("path", RELEASED, ids=lambda path: path.stem)
def test_it_reads_as_it_did(path):
    then = json.loads(path.with_suffix(".json").read_text())
    trace = Trace(path).check()
    assert is_within(then["info"], trace.info), trace.info
    assert Counter(record["type"] for record in trace.records) == then["records"]
    for measure, lines in then["folded"].items():
        now = ringside("export", "--format=folded", "--measure", measure, path).stdout
        assert sorted(now.splitlines()) == lines


def test_every_format_up_to_the_present_has_one():
    present, = re.fullmatch(r"ringside \d+\.\d+\.\d+\ntrace format (\d+)\n",
                            ringside("--version").stdout).groups()
    assert {path.stem for path in RELEASED} == {f"format-{n + 1}" for n in range(int(present))}
