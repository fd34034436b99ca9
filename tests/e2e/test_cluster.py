"""The files in deploy/, in a real cluster. Whatever a test changes in one, it does with a patch."""
import contextlib
import json
import os
import re
import secrets
import shutil
import subprocess
import time
import urllib.request
from pathlib import Path

import pytest
import yaml

from cluster import NODE, PATIENCE, RECEIVER_ADDRESS, REPOSITORY, Cluster, eventually, start_cluster
from harness import BUILD, WORKLOADS, end_processes, finish, program, run, spawn
from pyroscope import COUNTS, Pyroscope, within
from services import read_pprof, samples_in
from test_chart import CHART, UNQUOTED
from traces import ENOUGH, MAIN, Trace

pytestmark = pytest.mark.cluster

MANIFESTS = REPOSITORY / "deploy/kubernetes"
IMAGE, PORT, TOKEN = "ringside:0.1.0", 7464, secrets.token_hex()
REDIS = {"name": "app", "image": "redis:test", "args": ["--save", ""],
         "securityContext": {"runAsUser": 999}}
# Keeps the server busy for little traffic.
LOAD = "eval", "for i = 1, 5000 do redis.call('incr', 'n') end", "0"
TO_SCRIPT = rf"{MAIN};aeMain;.*readQueryFromClient;.*processCommand;call;.*evalGenericCommand"
SCRIPT = "luaCallFunction"


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    kept = os.environ.get("RINGSIDE_CLUSTER")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("cluster"))
        with Cluster(kept) if kept else start_cluster() as cluster:
            cluster.load_image(BUILD / "image.tar")
            cluster.load_programs("omega", program(output="omega", leaf="omega"))
            yield cluster


@pytest.fixture
def cluster(running):
    """In a namespace of its own, on a node whose perf_event_paranoid is 2."""
    running.namespace = f"test-{secrets.token_hex(4)}"
    running.kubectl("create", "namespace", running.namespace)
    running.kubectl("config", "set-context", "--current", "--namespace", running.namespace)
    running.kubectl("create", "secret", "generic", "ringside", f"--from-literal=token={TOKEN}")
    running.on_node("sysctl kernel.perf_event_paranoid=2")
    yield running
    end_processes()
    print(running.kubectl("get", "events").stdout)
    for pod in running.kubectl("get", "pods", "-o", "name").stdout.split():
        print(running.kubectl("logs", pod, "--all-containers", "--prefix", status=None).stdout)
    running.kubectl("delete", "daemonsets,deployments,pods", "--all", "--cascade=foreground",
                    "--grace-period=1")
    running.kubectl("delete", "namespace", running.namespace, "--wait=false")


def create(cluster, manifest, *options, status=0):
    Path("manifest.json").write_text(json.dumps(manifest))
    return cluster.kubectl("create", "-f", "manifest.json", *options, status=status)


def pod(name, container):
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name},
            "spec": {"containers": [container], "terminationGracePeriodSeconds": 1}}


def deployment():
    labels = {"app": "shop"}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "shop"},
            "spec": {"selector": {"matchLabels": labels}, "strategy": {"type": "Recreate"},
                     "template": {"metadata": {"labels": labels}, "spec": {"containers": [REDIS]}}}}


def patched(cluster, manifest, *patches):
    """A patch is a shipped file, or the changes themselves."""
    for patch in patches:
        if isinstance(manifest, dict):
            Path("unpatched.json").write_text(json.dumps(manifest))
            manifest = "unpatched.json"
        how = ["-p", json.dumps(patch)] if isinstance(patch, dict) else ["--patch-file", patch]
        manifest = json.loads(
            cluster.kubectl("patch", "--local", "-f", manifest, *how, "-o", "json").stdout)
    return manifest


def example(cluster, **spec):
    return patched(cluster, MANIFESTS / "sidecar.yaml", {"spec": {"containers": [REDIS], **spec}})


def start_other_pod(cluster):
    """It works all the time, in a function that nothing else has."""
    create(cluster, pod("other", {"name": "burner", "image": "omega:test", "args": ["3600000"],
                                  "resources": {"limits": {"cpu": "100m"}}}))
    return Pod(cluster, "other")


class Pod:
    """All its containers run by the time that the constructor returns."""

    def __init__(self, cluster, name):
        self.cluster, self.name, self.ports = cluster, name, {}
        eventually(lambda: self.status().get("phase") == "Running", f"{name} to run")

    @classmethod
    def labelled(cls, cluster, label):
        [found] = eventually(lambda: cluster.get("pods", "-l", label)["items"], f"a pod of {label}")
        return cls(cluster, found["metadata"]["name"])

    def status(self):
        return self.cluster.get("pod", self.name)["status"]

    def container(self, name):
        [found] = [each for key, statuses in self.status().items() if key.endswith("erStatuses")
                   for each in statuses if each["name"] == name]
        return found

    def labels(self, container):
        """What a pprof sample of this container must carry."""
        return {"container_id": self.container(container)["containerID"].partition("://")[2],
                "container": container, "pod": self.name, "namespace": self.cluster.namespace,
                "node": NODE}

    def log(self, container="ringside"):
        return self.cluster.kubectl("logs", self.name, "-c", container, status=None).stdout

    def warnings(self):
        """But for a true one: the load on Redis runs Lua."""
        return [line for line in self.log().splitlines()
                if "warning" in line and "cannot read Lua" not in line]

    def wait_for_log(self, pattern):
        eventually(lambda: re.search(pattern, self.log()), f"{pattern} in the log")

    def ctl(self, *arguments, container="ringside", **options):
        return self.cluster.kubectl("exec", self.name, "-c", container, "--", "ringside", "ctl",
                                    *arguments, **options)

    def wait_for_recording(self):
        def ready():
            assert "idle" not in self.log()
            with contextlib.suppress(urllib.error.HTTPError):
                return self.fetch("/readyz")
            time.sleep(3)

        self.wait_for_log("listening on")
        eventually(ready, "the recording")

    def forward(self, port):
        process = self.cluster.spawn("kubectl", "port-forward", "--address=127.0.0.1", self.name,
                                     f":{port}")
        return re.match(r"Forwarding from 127.0.0.1:(\d+)", process.stdout.readline())[1]

    def fetch(self, path):
        self.ports[PORT] = self.ports.get(PORT) or self.forward(PORT)
        request = urllib.request.Request(f"http://127.0.0.1:{self.ports[PORT]}{path}",
                                         headers={"Authorization": f"Bearer {TOKEN}"})
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(request, timeout=PATIENCE) as response:
            return response.read()

    def load_redis(self):
        """Returns the server's port on the host. The load lasts until it or the test ends."""
        eventually(lambda: "Ready to accept" in self.log("app"), "redis")
        port = self.forward(6379)
        spawn("redis-cli", "-p", port, "-r", -1, *LOAD, stdout=subprocess.DEVNULL)
        return port

    def profile(self, *wanted):
        """A profile with enough of each (function, labels); a slow guest needs a longer one."""
        for seconds in 3, 10, 30:
            profile = read_pprof(self.fetch(f"/debug/pprof/profile?seconds={seconds}"))
            counts = [samples_in(profile, function, **labels) for function, labels in wanted]
            if min(counts) >= ENOUGH:
                return profile
        raise AssertionError(f"only {counts} samples of {wanted}")


def expect_whole_redis(profile, labels):
    """Every stack of the server is whole, and those in the script have their callers' names."""
    stacks = [";".join(frame.name for frame in stack)
              for _, stack in profile.stacks("samples", **labels)]
    assert [stack for stack in stacks if "[incomplete" in stack] == []
    for stack in stacks:
        assert SCRIPT not in stack or re.match(f"{TO_SCRIPT};.*{SCRIPT}", stack), stack


def expect_only(profile, own):
    assert profile.total("samples") == profile.total("samples", pod=own.name)
    assert not [text for text in profile.text if re.search("omega|burner|kubelet", text)]


def expect_within_its_memory(cluster, own):
    cgroup = f"/sys/fs/cgroup/kubepods/*/*/{own.labels('ringside')['container_id']}"
    memory = cluster.on_node(f"cd {cgroup}; grep . memory.max memory.peak memory.events").decode()
    print(memory)
    assert f"memory.max:{64 << 20}\n" in memory and "memory.events:oom 0\n" in memory


def test_sidecar_from_start_to_deletion(cluster):
    start_other_pod(cluster)
    folder = f"/traces/{cluster.namespace}"
    # The one push is then the last.
    push = {"RINGSIDE_PUSH": f"http://{RECEIVER_ADDRESS}", "RINGSIDE_PUSH_EVERY": "30m"}
    create(cluster, example(
        cluster, volumes=[{"name": "ringside-traces", "emptyDir": None,
                           "hostPath": {"path": folder, "type": "DirectoryOrCreate"}}],
        initContainers=[{"name": "ringside",
                         "env": [{"name": name, "value": push[name]} for name in push]}]))
    own = Pod(cluster, "example")
    own.wait_for_recording()
    port, first = own.load_redis(), own.labels("app")
    profile = own.profile((SCRIPT, first))
    expect_whole_redis(profile, first)
    expect_only(profile, own)
    assert b"<html" in own.fetch("/flamegraph?last=60")

    [pid] = re.findall(r"process_id:(\d+)", run("redis-cli", "-p", port, "info").stdout)
    assert "aeMain" in own.fetch(f"/snapshot?pid={pid}").decode()
    run("redis-cli", "-p", port, "shutdown", "nosave", status=None)
    eventually(lambda: (app := own.container("app"))["restartCount"] and app["ready"], "a restart")
    own.load_redis()
    second = own.labels("app")
    assert second["container_id"] != first["container_id"]
    expect_whole_redis(own.profile((SCRIPT, second)), second)

    assert json.loads(own.ctl("status", "--json").stdout)["memory"]["budget"] == 32 << 20
    assert own.container("ringside")["restartCount"] == 0 and not own.warnings()
    expect_within_its_memory(cluster, own)

    follower = cluster.spawn("kubectl", "logs", "--follow", "example", "-c", "ringside")
    log = follower.stdout.readline()
    with Pyroscope(port=cluster.ports["receiver"]) as store:
        cluster.kubectl("delete", "pod", "example")
    log += follower.stdout.read()
    assert f"{len(store.pushes)} sent, 0 retried, 0 dropped in all" in log, log
    cluster.on_node(f"cd {folder}; ! ls *.part")
    Path("files.tar").write_bytes(cluster.on_node(f"tar -c -C {folder} ."))
    run("tar", "-x", "-f", "files.tar")
    traces = [Trace(path).check() for path in sorted(Path().glob("main-*.trace"))]
    assert traces[-1].within(SCRIPT) and not any(trace.within("omega") for trace in traces)
    assert {each["pod"] for trace in traces for each in trace.of_type("process")} == {"example"}
    pushed = [within(store.stacks(type=COUNTS, service_name=f"{cluster.namespace}/app", host=NODE,
                                  **labels), SCRIPT).total() for labels in (first, second)]
    # The stream that is pushed joins the recording before the load starts, so it misses none.
    assert all(pushed) and sum(pushed) == sum(len(trace.within(SCRIPT)) for trace in traces)


def load_javac(cluster):
    """Returns a container of a user that is not root, whose JVM has no flags."""
    run("jlink", "--add-modules=jdk.compiler", "--output=java")
    run("javac", "-d", "java", WORKLOADS / "Recompile.java")
    shutil.copy(WORKLOADS / "Recompile.java", "java")
    files = [f"--file={path}=/opt/{path}" for path in Path("java").rglob("*") if path.is_file()]
    libraries = [f"--library={name}" for name in [
        "libstdc++.so.6", "libz.so.1", "libdl.so.2", "libpthread.so.0", "librt.so.1"]]
    cluster.load_programs("javac", *files, *libraries, shutil.which("true"))
    return {"name": "app", "image": "javac:test", "securityContext": {"runAsUser": 999},
            "command": ["/opt/java/bin/java", "-cp", "/opt/java", "Recompile",
                        "/opt/java/Recompile.java"]}


def test_java_pod_within_the_sidecars_memory(cluster):
    create(cluster, patched(cluster, MANIFESTS / "sidecar.yaml",
                            {"spec": {"containers": [load_javac(cluster)]}}))
    own = Pod(cluster, "example")
    own.wait_for_recording()
    eventually(lambda: own.log("app").count("compiled") >= 5, "javac")
    labels, busy = own.labels("app"), "com.sun.tools.javac.main.JavaCompiler.compile"
    stacks = [(count, ";".join(frame.name for frame in stack)) for count, stack in
              own.profile((busy, labels)).stacks("samples", **labels)]
    assert sum(count for count, stack in stacks if "[incomplete" in stack) <= 0.03 * sum(
        count for count, _ in stacks), stacks
    for _, stack in stacks:
        assert busy not in stack or re.search(
            rf"^\[incomplete|;JavaMain;.*;Recompile\.main;.*;{busy}", stack), stack
    assert own.container("ringside")["restartCount"] == 0 and not own.warnings()
    expect_within_its_memory(cluster, own)


def test_patches_where_perf_events_need_sys_admin(cluster):
    cluster.on_node("sysctl kernel.perf_event_paranoid=3")
    create(cluster, deployment(), "--save-config")
    cluster.kubectl("patch", "deployment/shop", "--patch-file", MANIFESTS / "sidecar-patch.yaml")
    cluster.kubectl("rollout", "status", "deployment/shop")
    refused = Pod.labelled(cluster, "app=shop")
    refused.wait_for_log(r"perf_event_paranoid=3; add SYS_ADMIN .*sys-admin-patch\.yaml")
    assert refused.container("app")["ready"] and not refused.container("ringside")["restartCount"]

    cluster.kubectl("patch", "deployment/shop", "--patch-file", MANIFESTS / "sys-admin-patch.yaml")
    cluster.kubectl("rollout", "status", "deployment/shop")
    own = Pod.labelled(cluster, "app=shop")
    own.wait_for_recording()
    own.load_redis()
    labels = own.labels("app")
    expect_whole_redis(own.profile((SCRIPT, labels)), labels)
    assert not own.warnings()


def test_faults_in_the_manifest_do_not_hold_up_the_application(cluster):
    cluster.kubectl("delete", "secret", "ringside")
    create(cluster, example(cluster, shareProcessNamespace=None, initContainers=[
        {"name": "ringside", "securityContext": {"capabilities": {"add": ["BPF", "SYSLOG"]}}}]))
    own = Pod(cluster, "example")
    own.wait_for_log("`shareProcessNamespace: true`.* add PERFMON, SYS_PTRACE, DAC_READ_SEARCH")
    assert "shareProcessNamespace" in json.loads(own.ctl("status", "--json").stdout)["fault"]
    assert own.container("app")["ready"] and not own.container("ringside")["restartCount"]


@pytest.mark.parametrize("paranoid", [2, 3])
def test_daemonset_tells_pods_apart(cluster, paranoid):
    cluster.on_node(f"sysctl kernel.perf_event_paranoid={paranoid}")
    other = start_other_pod(cluster)
    cluster.helm("install", "ringside", CHART, f"--set=sysAdmin={json.dumps(paranoid == 3)}")
    cluster.kubectl("rollout", "status", "daemonset/ringside", f"--timeout={PATIENCE}s")
    agent = Pod.labelled(cluster, "app.kubernetes.io/name=ringside")
    create(cluster, pod("later", REDIS))
    later = Pod(cluster, "later")
    later.load_redis()
    redis, burner = later.labels("app"), other.labels("burner")
    profile = agent.profile((SCRIPT, redis), ("omega", burner))
    expect_whole_redis(profile, redis)
    assert samples_in(profile, SCRIPT) == samples_in(profile, SCRIPT, **redis)
    assert samples_in(profile, "omega") == samples_in(profile, "main", "work", "omega", **burner)
    assert profile.total("samples") == profile.total("samples", node=NODE)
    assert not agent.warnings() and not agent.container("ringside")["restartCount"]


def test_daemonset_pushes_a_service_for_each_container(cluster):
    other = start_other_pod(cluster)
    with Pyroscope(port=cluster.ports["receiver"]) as store:
        cluster.helm("install", "ringside", CHART, f"--set=push.url=http://{RECEIVER_ADDRESS}",
                     "--set=extraArgs={--off-cpu}")
        cluster.kubectl("rollout", "status", "daemonset/ringside", f"--timeout={PATIENCE}s")
        agent = Pod.labelled(cluster, "app.kubernetes.io/name=ringside")
        wanted = {f"{cluster.namespace}/burner", f"{cluster.namespace}/ringside", "kubelet",
                  "kernel"}
        eventually(lambda: wanted <= store.values("service_name"), "the services")
        assert "dropped a profile" not in agent.log() and not store.refusals
        cluster.helm("uninstall", "ringside", "--wait")
    burner = other.labels("burner")
    assert store.values("service_name", **burner) == {f"{cluster.namespace}/burner"}
    assert within(store.stacks(type=COUNTS, **burner), "omega") and store.values("host") == {NODE}
    assert any(name.startswith("kworker/*")
               for name in store.values("thread", service_name="kernel"))
    assert not store.values("container_id", service_name="kernel")


def test_the_charts_values_reach_the_running_daemon(cluster):
    """A seccomp profile stops it, and the remedy that it gives is a value of the chart."""
    denying = {"defaultAction": "SCMP_ACT_ALLOW",
               "syscalls": [{"names": ["perf_event_open"], "action": "SCMP_ACT_ERRNO"}]}
    cluster.on_node("mkdir -p /var/lib/kubelet/seccomp; cp /run/input /var/lib/kubelet/seccomp/no",
                    json.dumps(denying).encode())
    text = """a,b=c "d" 'e' $(UNSET) pa$$word"""
    Path("values.yaml").write_text(f"""
        securityContext: {{seccompProfile: {{type: Localhost, localhostProfile: "no"}}}}
        serviceAccount: {{create: true}}
        updateStrategy: {{rollingUpdate: {{maxUnavailable: 100%}}}}
        push:
          url: http://{RECEIVER_ADDRESS}
          every: 30m
          labels: {{build: 1234567, text: {json.dumps(text)}, machine: $(RINGSIDE_NODE)}}""")
    notes = cluster.helm("install", "ringside", CHART, "-f", "values.yaml").stdout
    assert "push.labels.build: 1234567" in notes
    label = "app.kubernetes.io/name=ringside"
    remedy = "set `seccompProfile: {type: Unconfined}` in the chart's value securityContext"
    eventually(lambda: remedy in cluster.kubectl("logs", "-l", label, status=None).stdout, remedy)

    cluster.helm("upgrade", "ringside", CHART, "--reuse-values", "--set",
                 "securityContext.seccompProfile.type=Unconfined")
    cluster.kubectl("rollout", "status", "daemonset/ringside", f"--timeout={PATIENCE}s")
    agent = Pod.labelled(cluster, label)
    assert cluster.get("pod", agent.name)["spec"]["serviceAccountName"] == "ringside"
    profile = read_pprof(agent.fetch("/debug/pprof/profile?seconds=3"))
    labelled = profile.total("samples", build="1234567", text=text, machine=NODE)
    assert 0 < labelled == profile.total("samples")


def test_the_notes_list_what_may_have_been_typed_another_way(cluster):
    def notes(option):
        printed = cluster.helm("install", "one", CHART, "--dry-run=server", option).stdout
        return printed.split("NOTES:")[1]

    Path("bare.yaml").write_text("podLabels: {country: no, zone: 010}")
    assert notes("-fbare.yaml").endswith("\n\n  podLabels.country: false\n  podLabels.zone: 8\n")
    assert "quotes" not in notes("--set=push.tenant=1234567")


def test_debug_profile_on_a_running_pod(cluster):
    start_other_pod(cluster)
    create(cluster, pod("plain", REDIS))
    own = Pod(cluster, "plain")
    own.load_redis()
    cluster.kubectl("debug", "plain", "--target=app", "--container=profiler", f"--image={IMAGE}",
                    "--profile=baseline", "--custom", MANIFESTS / "debug-profile.yaml",
                    "--", "ringside", "daemon")
    eventually(lambda: "ephemeralContainerStatuses" in own.status()
               and "running" in own.container("profiler")["state"], "the profiler")
    with open("app.trace", "wb") as output:
        own.ctl("stream", "main", "-d", "6s", "--timeout=5m", container="profiler", stdout=output)
    trace = Trace("app.trace").check()
    trace.expect(f"{TO_SCRIPT}.*", SCRIPT)
    assert not trace.within("omega")
    [server] = {(each["container"], each["container_name"], each["pod"])
                for each in trace.of_type("process") if "redis-server" in each["command"]}
    assert server == (own.labels("app")["container_id"], "app", "plain")
    own.ctl("quit", container="profiler", status=None)
    ended = eventually(lambda: own.container("profiler")["state"].get("terminated"), "its end")
    assert ended["exitCode"] == 0 and not own.container("app")["restartCount"]


def test_every_manifest_passes_the_server_and_needs_the_privileged_level(cluster):
    patches = MANIFESTS / "sidecar-patch.yaml", MANIFESTS / "sys-admin-patch.yaml"
    dry = "--dry-run=server", "--validate=strict"
    cluster.kubectl("apply", "-f", MANIFESTS / "sidecar.yaml", *dry)
    for count in 1, 2:
        create(cluster, patched(cluster, deployment(), *patches[:count]), *dry)
    profile = (MANIFESTS / "debug-profile.yaml").read_text()
    create(cluster, pod("debug", {"name": "a", "image": IMAGE, **yaml.safe_load(profile)}), *dry)

    everything = ("sysAdmin=true,files.hostPath=/traces,push.url=http://store,push.format=otlp,"
                  "push.every=30s,push.tenant=7,push.credentialsKey=push,push.caKey=ca.crt,"
                  "push.labels.zone=a,extraArgs={--off-cpu},extraEnv[0].name=A,podLabels.a=b,"
                  "podAnnotations.c=d,imagePullSecrets[0].name=pull,image.tag=2,"
                  "extraCapabilities={KILL},updateStrategy.type=OnDelete,serviceAccount.name=7")
    Path("unquoted.yaml").write_text(UNQUOTED)
    for values in [], ["--set", everything], ["-f", "unquoted.yaml"]:
        rendered = cluster.helm("template", CHART, "-n", cluster.namespace, *values).stdout
        Path("chart.yaml").write_text(rendered)
        cluster.kubectl("apply", "-f", "chart.yaml", *dry)

    cluster.kubectl("label", "namespace", cluster.namespace,
                    "pod-security.kubernetes.io/enforce=baseline")
    refusal = cluster.kubectl("apply", "-f", MANIFESTS / "sidecar.yaml", *dry, status=1).stderr
    assert re.search(r'"baseline:latest": non-default capabilities \([^()]*\)$', refusal)


def test_image_is_small_and_other_tools_take_it(cluster):
    assert (BUILD / "image.tar").stat().st_size < 15_000_000
    finish(spawn("skopeo", "--insecure-policy", "copy", f"oci:{BUILD}/image:0.1.0", "dir:copy"))
    cluster.on_node("dockerd --iptables=false --bridge=none --storage-driver=vfs "
                    ">/var/log/dockerd 2>&1 &")
    try:
        eventually(lambda: b"Server:" in cluster.on_node("docker version || true"), "dockerd")
        loaded = cluster.on_node("docker load", (BUILD / "image.tar").read_bytes())
        assert loaded.decode().endswith(f"Loaded image: {IMAGE}\n")
        version = cluster.on_node(f"docker run --rm --network=none {IMAGE} --version")
        assert version.startswith(b"ringside 0.1.0\n")
    finally:
        cluster.on_node("kill $(cat /var/run/docker.pid)")
