"""A real Kubernetes cluster of one node.

The node, with its kubelet, containerd and pod network, is a QEMU guest. The control plane changes
nothing on a machine and is slow under emulation, so it runs on the host's loopback. The guest can
reach only the API server and one port for the tests' own receiver.

`python3 tests/e2e/cluster.py FOLDER` keeps one up until Ctrl-C, and RINGSIDE_CLUSTER=FOLDER makes
the tests use it.
"""
import contextlib
import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

import qemu
from harness import BUILD, HERE, cc, finish, need, run, spawn

REPOSITORY = HERE.parent.parent
KUBERNETES = BUILD / "kubernetes"
# The API server finds the kubelet by the node's name.
NODE = "localhost"
API_ADDRESS, RECEIVER_ADDRESS = "10.0.2.100", "10.0.2.101"
LIFETIME = 7200
# Only a hang should ever reach this.
PATIENCE = 900

CONTAINERD = """version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "pause:test"
restrict_oom_score_adj = true
"""
NETWORK = {"cniVersion": "1.0.0", "name": "pods",
           "plugins": [{"type": "ptp", "ipam": {"type": "host-local", "subnet": "10.88.0.0/24",
                                                "routes": [{"dst": "0.0.0.0/0"}]}}]}
KUBELET = {"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
           "cgroupDriver": "cgroupfs", "makeIPTablesUtilChains": False, "resolvConf": "",
           "runtimeRequestTimeout": "10m", "imageGCHighThresholdPercent": 100,
           "evictionHard": {"memory.available": "1Mi"}, "localStorageCapacityIsolation": False,
           "authentication": {"x509": {"clientCAFile": "/etc/client.crt"}},
           "authorization": {"mode": "AlwaysAllow"}}


def eventually(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(1)
    return result


def free_ports(*names):
    with contextlib.ExitStack() as stack:
        return {name: stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
                for name in names}


def fetch_kubernetes():
    if not (KUBERNETES / "bin/kubelet").exists():
        if not shutil.which("micromamba"):
            pytest.skip(f"install micromamba, or put Kubernetes and helm in {KUBERNETES}/bin")
        packages = [f"kubernetes-{part}=1.34" for part in ("server", "node", "client")]
        finish(spawn("micromamba", "create", "-qy", "-p", KUBERNETES, "-c", "conda-forge",
                     *packages, "kubernetes-helm"), timeout=PATIENCE)


def kubeconfig(server, token):
    return json.dumps({
        "apiVersion": "v1", "kind": "Config", "current-context": "test",
        "clusters": [{"name": "test",
                      "cluster": {"server": server, "insecure-skip-tls-verify": True}}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}]})


def make_disk(kernel, ports, token):
    root = Path("root")
    containerd, runc, network, docker, apparmor = map(qemu.fetch_package, [
        "containerd", "runc", "containernetworking-plugins", "docker.io", "apparmor"])
    qemu.install(root, [shutil.which("busybox"), HERE / "guest/node"])
    qemu.install(root, [
        *(containerd / "usr/bin" / name
          for name in ["containerd", "containerd-shim-runc-v2", "ctr"]),
        runc / "usr/sbin/runc", docker / "usr/sbin/dockerd", docker / "usr/bin/docker",
        KUBERNETES / "bin/kubelet", *map(shutil.which, ["mount", "umount"])], "usr/bin")
    qemu.install(root, [network / "usr/lib/cni" / name
                        for name in ["ptp", "host-local", "loopback"]], "opt/cni/bin")
    # With this, containerd confines containers as it does on most nodes.
    qemu.install(root, [apparmor / "sbin/apparmor_parser"], "sbin")
    (root / "usr/bin/apparmor_parser").symlink_to("/sbin/apparmor_parser")
    for folder in "etc", "usr/share/apparmor-features":
        shutil.copytree(apparmor / folder, root / folder)
    shutil.copytree(kernel / "lib/modules", root / "lib/modules", symlinks=True)
    for path, text in {
        "containerd/config.toml": CONTAINERD,
        "cni/net.d/pods.conflist": json.dumps(NETWORK),
        "kubelet.json": json.dumps({**KUBELET, "port": ports["kubelet"]}),
        "kubeconfig": kubeconfig(f"https://{API_ADDRESS}", token),
        "client.crt": Path("client.crt").read_text(),
        "passwd": "root:x:0:0::/:/bin/sh\n", "group": "root:x:0:\n", "resolv.conf": "",
        "hosts": "127.0.0.1 localhost guest\n", "machine-id": secrets.token_hex(16),
        "os-release": "PRETTY_NAME=guest\n",
    }.items():
        (root / "etc" / path).parent.mkdir(parents=True, exist_ok=True)
        (root / "etc" / path).write_text(text)
    run("mke2fs", "-q", "-t", "ext4", "-d", root, "disk", "4G")
    shutil.rmtree(root)


def control_plane(ports):
    etcd, peer = (f"http://127.0.0.1:{ports[name]}" for name in ("etcd", "peer"))
    client = ["--kubeconfig=kubeconfig", "--leader-elect=false", "--secure-port=0"]
    return [
        [qemu.fetch_package("etcd-server") / "usr/bin/etcd", f"--listen-client-urls={etcd}",
         f"--advertise-client-urls={etcd}", f"--listen-peer-urls={peer}",
         f"--initial-advertise-peer-urls={peer}", f"--initial-cluster=default={peer}"],
        [KUBERNETES / "bin/kube-apiserver", f"--etcd-servers={etcd}", "--cert-dir=.",
         "--bind-address=127.0.0.1", f"--secure-port={ports['api']}", "--token-auth-file=tokens",
         f"--advertise-address={API_ADDRESS}", "--endpoint-reconciler-type=none",
         "--service-cluster-ip-range=10.96.0.0/24", "--authorization-mode=RBAC",
         "--service-account-issuer=test", "--service-account-key-file=client.crt",
         "--service-account-signing-key-file=client.key", "--kubelet-client-key=client.key",
         "--kubelet-client-certificate=client.crt", "--kubelet-preferred-address-types=Hostname",
         "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition", "--watch-cache=false"],
        [KUBERNETES / "bin/kube-controller-manager", *client,
         "--controllers=deployment,replicaset,daemonset,garbagecollector,namespace"],
        [KUBERNETES / "bin/kube-scheduler", *client]]


def node_command(kernel, ports):
    def outward(address, port):
        return f"guestfwd=tcp:{address}-cmd:busybox nc 127.0.0.1 {port}"

    network = ["user,id=net,restrict=on,ipv6=off", outward(f"{API_ADDRESS}:443", ports["api"]),
               outward(f"{RECEIVER_ADDRESS}:80", ports["receiver"]),
               f"hostfwd=tcp:127.0.0.1:{ports['kubelet']}-:{ports['kubelet']}"]
    options = "root=/dev/nvme0n1 rw rootwait init=/bin/node mitigations=off tsc=reliable"
    # The guest's clock follows its instructions. On a busy host, timers would take all its time.
    return [*qemu.command(kernel, LIFETIME, 3072, options), "-icount", "shift=2", "-smp", 1,
            "-netdev", ",".join(network), "-device", "virtio-net-pci,netdev=net,romfile=",
            "-chardev", "socket,id=shell,path=shell,server=on,wait=off",
            "-device", "virtio-serial-pci", "-device", "virtserialport,chardev=shell"]


class Cluster:
    """Talks to the cluster that was started in a folder."""

    def __init__(self, folder):
        self.folder = Path(folder).absolute()
        self.ports = json.loads((self.folder / "ports").read_text())
        self.environment = {"KUBECONFIG": str(self.folder / "kubeconfig"), "HOME": str(self.folder),
                            "PATH": f"{KUBERNETES}/bin:{os.environ['PATH']}"}
        self.shell = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        """The guest takes one connection at a time."""
        if self.shell:
            self.shell.close()

    def spawn(self, tool, *arguments, **options):
        return spawn(KUBERNETES / "bin" / tool, *arguments, env=self.environment, **options)

    def kubectl(self, *arguments, status=0, **options):
        return finish(self.spawn("kubectl", *arguments, **options), status, PATIENCE)

    def helm(self, *arguments, status=0):
        return finish(self.spawn("helm", *arguments), status, PATIENCE)

    def get(self, *arguments):
        return json.loads(self.kubectl("get", "-o", "json", *arguments).stdout)

    def on_node(self, command, given=b""):
        """Runs a line of shell in the guest, and returns the bytes that it printed."""
        if not self.shell:
            with socket.socket(socket.AF_UNIX) as connection, contextlib.chdir(self.folder):
                connection.settimeout(PATIENCE)
                connection.connect("shell")
                self.shell = connection.makefile("rwb")
        self.shell.write(f"{len(given)} {command}\n".encode() + given)
        self.shell.flush()
        status, size = map(int, self.shell.readline().split())
        output = self.shell.read(size)
        assert status == 0, f"{command}: {output.decode(errors='replace')}"
        return output

    def load_image(self, archive):
        self.on_node("ctr -n k8s.io images import /run/input", Path(archive).read_bytes())

    def load_programs(self, name, *programs):
        run(REPOSITORY / "scripts/make-image", "--name", f"{name}:test", f"{name}-image", *programs)
        self.load_image(f"{name}-image.tar")


@contextlib.contextmanager
def start_cluster():
    """Works in the current folder, where each server leaves its log."""
    need("qemu-system-x86_64", "busybox", "apt-cache", "mke2fs", "openssl", "redis-server")
    fetch_kubernetes()
    kernel = qemu.fetch_kernel("6.1")
    ports, token = free_ports("etcd", "peer", "api", "kubelet", "receiver"), secrets.token_hex()
    Path("ports").write_text(json.dumps(ports))
    Path("tokens").write_text(f"{token},admin,admin,system:masters\n")
    Path("kubeconfig").write_text(kubeconfig(f"https://127.0.0.1:{ports['api']}", token))
    run("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=api",
        "-keyout", "client.key", "-out", "client.crt")
    make_disk(kernel, ports, token)
    cluster = Cluster(".")

    with contextlib.ExitStack() as stack:
        def serve(name, command):
            with open(f"{name}.log", "w") as log:
                server = stack.enter_context(subprocess.Popen(
                    map(str, command), stdin=subprocess.DEVNULL, stdout=log, stderr=log,
                    start_new_session=True))
            stack.callback(os.killpg, server.pid, signal.SIGKILL)

        serve("console", node_command(kernel, ports))
        for command in control_plane(ports):
            serve(command[0].name, ["timeout", "-s", "KILL", LIFETIME, *command])
            if command[0].name == "kube-apiserver":
                eventually(lambda: cluster.kubectl("get", "--raw=/readyz", status=None).stdout
                           == "ok", "the API server")
        cluster.on_node("until [ -S /run/containerd/containerd.sock ]; do sleep 1; done")
        cluster.load_programs("pause", cc("pause", "pause.c"))
        cluster.load_programs("redis", *map(shutil.which, ["redis-server", "redis-benchmark"]))
        cluster.on_node("kubelet --config /etc/kubelet.json --kubeconfig /etc/kubeconfig "
                        f"--hostname-override {NODE} --housekeeping-interval 10m "
                        ">/var/log/kubelet 2>&1 &")
        eventually(lambda: " Ready " in cluster.kubectl("get", "nodes").stdout, "the node")
        yield cluster


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(mode=0o700)
    os.chdir(sys.argv[1])
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), start_cluster() as running:
        running.shell.close()
        print(f"export RINGSIDE_CLUSTER={running.folder} KUBECONFIG={running.folder}/kubeconfig",
              flush=True)
        time.sleep(LIFETIME)
