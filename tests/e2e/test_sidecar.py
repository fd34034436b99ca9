"""The shipped sidecar without a cluster: its arguments, variables, capabilities and image, in a pod
that is made of namespaces. test_cluster.py has the real thing."""
import json
import os
import re
import secrets
import signal
import uuid
from pathlib import Path

import pytest
import yaml

from daemons import OWN_PIDS, finished_traces
from harness import (HERE, RINGSIDE, Worker, after_mounting, cc, children_of, finish, only_child,
                     program, run, spawn, wait_until)
from languages import all_versions
from runtimes import Service, expect_share, stacks_of
from services import Store, environment, read_pprof, samples_in
from test_targets import cgroups  # noqa: F401
from traces import Trace

REPOSITORY = HERE.parent.parent
FIELDS = {"metadata.name": "shop-1", "metadata.namespace": "retail", "spec.nodeName": "node-7"}
MIB = 1 << 20


def load(name):
    return yaml.safe_load((REPOSITORY / "deploy/kubernetes" / name).read_text())


SPEC = load("sidecar.yaml")["spec"]
[SIDECAR] = SPEC["initContainers"]
CAPABILITIES = SIDECAR["securityContext"]["capabilities"]["add"]
[PATCHED] = load("sys-admin-patch.yaml")["spec"]["template"]["spec"]["initContainers"]
# Debian's kernels are set so, and the manual then says to apply the patch.
IS_PARANOID = int(Path("/proc/sys/kernel/perf_event_paranoid").read_text()) > 2
GRANTED = PATCHED["securityContext"]["capabilities"]["add"] if IS_PARANOID else CAPABILITIES
ESSENTIAL = ["SYS_ADMIN"] if IS_PARANOID else ["BPF", "PERFMON"]


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    root = tmp_path_factory.mktemp("image")
    root.chmod(0o755)
    run(REPOSITORY / "scripts/make-image", "--library=libcurl.so.4", "--root", root, RINGSIDE)
    for path in "proc", "sys", "dev", *(mount["mountPath"] for mount in SIDECAR["volumeMounts"]):
        (root / path.lstrip("/")).mkdir(parents=True, exist_ok=True)
    return root


class Pod:
    def __init__(self, image, top):
        self.image, self.uid = image, uuid.uuid4()
        self.cgroup = top / f"pod{self.uid}"
        holder = spawn(*OWN_PIDS, cc("pause", "pause.c")).pid
        [first] = wait_until(lambda: children_of(holder), "the pod")
        self.inside = "nsenter", f"--target={first}", "--pid"

    def container(self, name, set_up, pids=None):
        """Returns its id, and a prefix that runs a command in it."""
        container = secrets.token_hex(32)
        (self.cgroup / container).mkdir(parents=True)
        log = Path(f"pods/{self.uid}/containers/{name}/{secrets.token_hex(4)}")
        log.parent.mkdir(parents=True, exist_ok=True)
        log.touch()
        Path("termination-log").touch()
        script = (f"echo 0 >{self.cgroup / container}/cgroup.procs; "
                  f'mount --bind {log} termination-log; {set_up}; exec "$@"')
        return container, [*(self.inside if pids is None else pids), "unshare", "--mount",
                           "--propagation=private", "sh", "-ec", script, "-"]

    def start_application(self, leaf):
        """Another user's, in a folder that only that user can enter, and only in this container."""
        Path("own").mkdir(exist_ok=True)
        container, prefix = self.container(
            "app", "mount -t tmpfs -o mode=700,uid=999 none own; "
                   f"install -m 700 -o 999 {program(output=leaf, leaf=leaf)} own/app")
        return container, Worker(*prefix, "setpriv", "--reuid=999", "--regid=999", "--clear-groups",
                                 "own/app")


class Sidecar:
    def __init__(self, pod, capabilities=GRANTED, pids=None, user=0, **changes):
        root = pod.image
        limit = int(SIDECAR["resources"]["limits"]["memory"].removesuffix("Mi")) * MIB
        set_up = [f"mount --bind -o ro {root} {root}", f"mount -t proc proc {root}/proc",
                  f"mount --rbind /sys {root}/sys", f"mount --rbind /dev {root}/dev"]
        for mount in SIDECAR["volumeMounts"]:
            Path(mount["name"]).mkdir(exist_ok=True)
            os.chown(mount["name"], user, 0)
            set_up.append(f"mount --bind {mount['name']} {root}{mount['mountPath']}")
        # The limit is shown, not enforced: a sanitized build would not fit.
        set_up.append(f"for at in $(findmnt -nl -t cgroup,cgroup2 -o TARGET | grep ^{root}); do "
                      f"mount -t tmpfs none $at; echo {limit} | "
                      "tee $at/memory.max >$at/memory.limit_in_bytes; done")
        _, prefix = pod.container("ringside", "; ".join(set_up), pids)
        variables = {
            each["name"]: each.get("value") or FIELDS[each["valueFrom"]["fieldRef"]["fieldPath"]]
            for each in SIDECAR["env"]}
        # The host's network is the pod's here, so the port must be a free one.
        variables.update(RINGSIDE_LISTEN="0", **changes)
        dropped = set(run("setpriv", "--list-caps").stdout.upper().split()) - set(capabilities)
        with open("log", "w") as log:
            self.process = spawn(
                *prefix, "capsh", f"--drop={','.join(f'cap_{name}' for name in dropped)}",
                f"--chroot={root}", f"--uid={user}", "--shell=/usr/bin/ringside", "--",
                *SIDECAR["args"], env=environment(**variables), stderr=log)

    def ctl(self, *arguments, status=0):
        return run(RINGSIDE, "ctl", "--socket=ringside-run/control.sock", *arguments, status=status)

    def settled(self):
        """The status, once it records or has given up."""
        def reached():
            assert self.process.poll() is None, Path("log").read_text()
            status = json.loads(self.ctl("status", "--json", status=None).stdout or "{}")
            running = any(each["state"] == "running" for each in status.get("recordings", []))
            return status if running or status.get("fault") else None

        return wait_until(reached, "the sidecar")

    @property
    def pid(self):
        pid = self.process.pid
        while Path(f"/proc/{pid}/comm").read_text() != "ringside\n":
            pid = only_child(pid)
        return pid

    def terminate(self):
        os.kill(self.pid, signal.SIGTERM)
        finish(self.process)
        return Path("log").read_text()


@pytest.fixture
def pod(image, cgroups):  # noqa: F811
    return Pod(image, cgroups)


@pytest.fixture
def store():
    with Store() as running:
        yield running


def test_the_patch_and_the_example_agree_and_cannot_hold_up_a_pod():
    patch = load("sidecar-patch.yaml")["spec"]["template"]["spec"]
    assert patch == {key: value for key, value in SPEC.items() if key != "containers"}
    assert load("debug-profile.yaml")["securityContext"]["capabilities"]["add"] == CAPABILITIES
    assert not [key for key in SIDECAR if key.endswith("Probe") or key == "lifecycle"]
    assert all(volume["secret"]["optional"] for volume in SPEC["volumes"] if "secret" in volume)
    version = run(RINGSIDE, "--version").stdout.split()[1]
    chart = yaml.safe_load((REPOSITORY / "deploy/helm/ringside/Chart.yaml").read_text())
    assert SIDECAR["image"] == f"ringside:{version}" and chart["appVersion"] == version


def test_records_its_own_pod_through_a_restart_until_it_is_terminated(pod, store):
    stranger = Worker(program(output="stranger", leaf="stranger"))
    first, earlier = pod.start_application("earlier")
    sidecar = Sidecar(pod, RINGSIDE_FREQ="499", RINGSIDE_PUSH=store.url, RINGSIDE_PUSH_EVERY="30m")
    wait_until(lambda: sidecar.settled()["recordings"][0]["streams"], "the push to join")
    stranger.begin(200)
    earlier.burn(200)
    finish(earlier.process)
    second, later = pod.start_application("later")
    later.burn(200)
    stranger.wait()
    assert sidecar.settled()["memory"]["budget"] == 32 * MIB
    assert "capabilities" not in sidecar.terminate()

    [trace] = finished_traces("ringside-traces", "main-*")
    trace.expect_work("earlier", "later")
    assert not trace.within("stranger") and any(
        re.fullmatch(r"\w+_\[k\]", name) for sample in trace.samples for name in sample["stack"])
    described = {each["pid"]: each for each in trace.of_type("process")}
    for container, leaf in (first, "earlier"), (second, "later"):
        [pid] = {sample["pid"] for sample in trace.within(leaf)}
        assert (described[pid]["container"], described[pid]["container_name"]) == (container, "app")
    assert {(each["pod"], each["namespace"], each["node"])
            for each in trace.of_type("process")} == {tuple(FIELDS.values())}
    assert sum(samples_in(read_pprof(push.body), "later", container_id=second, container="app",
                          pod="shop-1") for push in store.pushes
               if push.query["name"] == "retail/app{host=node-7}") == len(trace.within("later"))


@pytest.mark.parametrize("names", [
    pytest.param(list(all_versions("DEBIAN")), id="debian"),
    pytest.param(["dotnet-10"], id="dotnet", marks=pytest.mark.runtimes)])
def test_names_the_frames_of_each_runtime_for_an_application_that_is_not_root(pod, names):
    starts = {**all_versions("DEBIAN"), **all_versions("OTHERS")}
    languages = [starts[name]() for name in names]
    sidecar = Sidecar(pod, RINGSIDE_FREQ="499")
    sidecar.settled()
    containers = []
    for name, language in zip(names, languages):
        container, prefix = pod.container(name, "true")
        containers.append(container)
        Service(language, "work", 400, confined=True, prefix=prefix).go()
    assert "warning: process" not in sidecar.terminate()
    [trace] = finished_traces("ringside-traces", "main-*")
    homes = {each["pid"]: each["container"] for each in trace.of_type("process")}
    for container, language in zip(containers, languages):
        stacks = stacks_of(each for each in trace.samples if homes.get(each["pid"]) == container)
        # The rest of its samples are of its start, and of its runtime's own threads.
        at_work = [stack for stack in stacks if re.search("crunch", stack, re.I)]
        # A thread's root is named from libc's debug file, which the sidecar's own root lacks.
        expect_share(at_work, f"{language.outer};{language.work}", share=0.95, at_least=60)


def without(*names):
    return [name for name in CAPABILITIES if name not in names]


@pytest.mark.parametrize("change, remedy", [
    ({"capabilities": without("BPF")}, "add BPF to the container's securityContext.capabilities"),
    ({"capabilities": without("PERFMON", "SYSLOG")}, "add PERFMON, SYSLOG to"),
    ({"user": 999}, "set `runAsUser: 0`"),
    ({"pids": ["unshare", "--pid", "--fork", "--kill-child"]}, "set `shareProcessNamespace: true`"),
    ({"RINGSIDE_OUTPUT": "/usr/traces"}, "Read-only file system"),
])
def test_stays_idle_after_a_fault_and_gives_the_remedy(pod, change, remedy):
    sidecar = Sidecar(pod, **change)
    status = sidecar.settled()
    assert remedy in status["fault"] and not status["recordings"]
    assert remedy in sidecar.terminate()


@pytest.mark.parametrize("name, value", [("FREQ", "often"), ("NO_AUTH", "maybe"),
                                         ("SOCKET", "/usr/control.sock")])
def test_stays_idle_even_if_it_cannot_start(pod, name, value):
    sidecar = Sidecar(pod, **{f"RINGSIDE_{name}": value})
    wait_until(lambda: "idle" in Path("log").read_text(), "the sidecar to give up")
    assert value in sidecar.terminate()


def test_records_without_the_lesser_capabilities_and_names_each(pod):
    sidecar = Sidecar(pod, ESSENTIAL)
    assert not sidecar.settled()["fault"]
    assert re.findall(r"add (\w+) to the", sidecar.terminate()) == [
        name for name in GRANTED if name not in ESSENTIAL]


def test_a_node_names_its_pods_from_their_log_folders(pod):
    Path(f"logs/pods/retail_shop-1_{pod.uid}").mkdir(parents=True)
    container, application = pod.start_application("crunch")
    application.begin(60000)
    run(*pod.inside, *after_mounting("mount --bind logs /var/log"),
        RINGSIDE, "record", "-a", "-d", "0.2")
    [found] = {tuple(each[field] for field in ("container_name", "pod", "namespace"))
               for each in Trace().of_type("process") if each["container"] == container}
    assert found == ("app", "shop-1", "retail")
