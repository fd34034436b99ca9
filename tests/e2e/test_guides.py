"""The manual's links lead somewhere, and the guides' commands work as they are written."""
import os
import re
from pathlib import Path

import pytest

from daemons import OWN_PIDS
from harness import HERE, RINGSIDE, after_mounting, finish, need, spawn

PROJECT = HERE.parent.parent
PAGES = [PROJECT / "README.md", *sorted(PROJECT.glob("docs/*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links():
    linked = set()
    for page in PAGES:
        for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = (page.parent / name).resolve() if name else page
            assert target.exists(), f"{page.name}: {name}"
            assert not anchor or anchor in anchors(target), f"{page.name}: {name}#{anchor}"
            linked.add(target)
    assert linked >= set(PAGES[1:])


@pytest.mark.readers
@pytest.mark.parametrize("guide, shows, leaves", [
    ("one-shot", ["Callers of lzma_code", "nanosleep", "Verdict"], ["profile.html", "diff.html"]),
    ("host", ["aeMain", "redis-benchmark", "flat%"], ["redis.html", "slow.html", "slow.trace"])])
def test_guide(guide, shows, leaves):
    need("xz", "redis-server", "redis-benchmark", "curl", "go", "ip")
    blocks = re.findall(r"```sh\n(.*?)```", (PROJECT / f"docs/{guide}.md").read_text(), re.S)
    # It has its own processes, network, /run and /var/lib.
    private = "ip link set lo up; for each in /run /var/lib; do mount -t tmpfs none $each; done"
    shell = spawn(*OWN_PIDS, "--net", *after_mounting(private), "bash", "-ec",
                  'sudo() { "$@"; }\n' + "".join(blocks),
                  env={**os.environ, "HOME": os.getcwd(), "CGO_ENABLED": "0",
                       "PATH": f"{os.path.dirname(RINGSIDE)}:{os.environ['PATH']}"})
    output = finish(shell, timeout=600).stdout
    assert not [text for text in shows if text not in output], output
    assert all(Path(name).stat().st_size for name in leaves)
