"""`snapshot --tasks` shows asyncio's parked tasks as asyncio itself does."""
import json
from collections import Counter
from pathlib import Path

import pytest

from harness import only_child, ringside, spawn
from languages.python import PACKAGES, interpreter
from runtimes import NOBODY, SOURCES

slow = pytest.mark.runtimes


@pytest.fixture(params=[None, *(pytest.param(package, marks=slow) for package in PACKAGES)])
def python(request):
    return interpreter(request.param)


def park(*command):
    """Returns the process, and what asyncio says of its tasks."""
    process = spawn(*command)
    assert process.stdout.readline() == "ready\n", process.stderr.read()
    return process, json.loads(Path("tasks.json").read_text())


def snapshot(pid):
    result = json.loads(ringside("snapshot", "--tasks", "--json", "-p", pid).stdout)
    assert result["tasks_cut"] is None
    assert {task["kind"] for task in result["tasks"]} <= {"asyncio task"}
    return {str(task["id"]): task for task in result["tasks"]}


def described(task):
    return {"state": task["state"],
            "frames": [[frame["function"].removesuffix("_[j]"), frame["line"]]
                       for frame in task["frames"]]}


@pytest.mark.parametrize("count, mode", [(1000, "compiled"), (16, "pure")])
def test_tasks_match_all_tasks(python, count, mode):
    process, expected = park(python, SOURCES / "awaits.py", count, mode)
    tasks = snapshot(process.pid)
    assert {key: described(task) for key, task in tasks.items()} == expected
    print(file=process.stdin, flush=True)
    assert {key: task["name"] for key, task in tasks.items()} == json.loads(
        process.stdout.readline())

    assert len(tasks) > count
    assert {"await Future", "await Task", "await _GatheringFuture", "ready", "not started"} == {
        task["state"] for task in tasks.values()}
    assert {Path(frame["file"]).name for task in tasks.values() for frame in task["frames"]} >= {
        "awaits.py", "tasks.py", "queues.py", "locks.py", "contextlib.py"}


def test_tasks_that_move_are_right_or_marked(python):
    process, expected = park(python, SOURCES / "awaits.py", 200, "busy")
    moving = Counter()
    # A task that is seen to run or to end is left out, so about half of all snapshots have none.
    for number in range(40):
        if number >= 3 and moving:
            break
        tasks = snapshot(process.pid)
        assert {key: described(tasks.pop(key)) for key in expected} == expected
        moving.update(" ".join(task["stack"]) for task in tasks.values())
    assert moving and set(moving) <= {"main_[j] churn_[j]", "brief_[j]",
                                      "brief_[j] sleep_[j] __sleep0_[j]",
                                      "[incomplete: not captured]"}


def test_tasks_of_another_user_in_another_namespace():
    Path("awaits.py").write_text((SOURCES / "awaits.py").read_text())
    Path(".").chmod(0o777)
    process, expected = park("unshare", "--mount", "--pid", "--fork", "--kill-child", "sh", "-c",
                             'mount --bind . /mnt; cd /mnt; exec "$@"', "-", *NOBODY, interpreter(),
                             "awaits.py", 8)
    tasks = snapshot(only_child(process.pid))
    assert {key: described(task) for key, task in tasks.items()} == expected


def test_program_whose_tasks_cannot_be_listed_says_so():
    assert "no runtime whose tasks" in ringside("snapshot", "--tasks", "-p",
                                                spawn("sleep", "600").pid).stdout


def test_program_without_asyncio_has_no_tasks(python):
    process = spawn(python, "-c", "print('ready', flush=True); input()")
    assert process.stdout.readline() == "ready\n"
    assert snapshot(process.pid) == {}
