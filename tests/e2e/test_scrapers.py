"""The served profile, as Alloy and Parca ask for it with the shipped configurations."""
import gzip
import re

import yaml

from harness import BUILD, Worker, cc, program
from nodes import Node
from pyroscope import COUNTS, MIB, Pyroscope, within
from services import BEARER, Server, read_pprof, samples_in
from test_targets import cgroups  # noqa: F401

SHIPPED = BUILD.parent / "deploy/scrape"
# What both ask for by default.
ROUTES = {"memory": "allocs", "block": "block", "goroutine": "goroutine", "mutex": "mutex",
          "process_cpu": "profile"}
ALLOY = {**BEARER, "User-Agent": "Alloy/v1.11.0 (linux; helm)"}


def test_the_configurations_ask_only_for_what_is_served():
    [parca] = yaml.safe_load((SHIPPED / "parca.yaml").read_text())["scrape_configs"]
    off = [{name for name, each in parca["profiling_config"]["pprof_config"].items()
            if not each["enabled"]},
           set(re.findall(r"profile\.(\w+) \{\s*enabled = false",
                          (SHIPPED / "config.alloy").read_text()))]
    with Server("-p", Worker(program()).pid) as server:
        for name, route in ROUTES.items():
            answer = server.get(f"/debug/pprof/{route}?seconds=0.1")
            assert [name in each for each in off] == [answer.status == 404] * 2
            assert answer.status == 200 or f"{name}".encode() in answer.body


def test_a_scrapers_labels_hide_none_of_ours(cgroups):  # noqa: F811
    node = Node(cgroups, "--off-cpu")
    with node.server as server:
        node.start_pod("shop", "web-1", "api", program()).burn(300)
        bodies = [server.fetch("/debug/pprof/profile?last=5m", headers=each)
                  for each in (ALLOY, BEARER)]
    own = {"service_name": "tools/ringside", "pod": "ringside-x7k2p", "namespace": "tools",
           "container": "ringside", "node": "node-7", "job": "ringside", "instance": "node-7:7464",
           "otel.scope.name": "alloy", "otel.scope.version": "1", "__name__": "process_cpu"}
    for body in bodies:
        profile = read_pprof(body)
        assert [name for name, _ in profile.types] == ["samples", "cpu", "off_cpu", "wall"]
        with Pyroscope() as store:
            store.take(own, profile.profile)
        stacks = store.stacks(type=COUNTS, host="node-7", workload="shop/api", workload_pod="web-1",
                              workload_namespace="shop", workload_container="api")
        assert within(stacks, "crunch").total() \
            == samples_in(profile, "crunch", pod="web-1", container="api") > 10


def test_alloy_gets_a_profile_that_fits_and_others_get_all_of_it():
    worker = Worker(cc("maze", "main.c", "maze.c"))
    with Server("-p", worker.pid, "-F", "99", "--off-cpu", "--keep=5m", "--memory=512M") as server:
        worker.burn(12000)
        server.ctl("pause", "main")
        fitted, whole = (server.fetch("/debug/pprof/profile?last=5m", headers=each)
                         for each in (ALLOY, BEARER))
    assert len(gzip.decompress(whole)) > 2 * MIB > len(gzip.decompress(fitted)) > MIB
    fitted, whole = read_pprof(fitted), read_pprof(whole)
    with Pyroscope() as store:
        store.take({"__name__": "process_cpu", "service_name": "ringside"}, fitted.profile)
    assert "[truncated]" in fitted.text and "[truncated]" not in whole.text
    assert all(fitted.total(kind) == whole.total(kind) for kind in ("cpu", "off_cpu"))
