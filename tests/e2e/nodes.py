"""A Kubernetes node without Kubernetes: what a daemon can see of one."""
import secrets
import uuid
from pathlib import Path

from daemons import OWN_PIDS
from harness import Worker, after_mounting
from services import Server


class Node:
    """A daemon as the chart starts it, in a PID namespace, and workloads in their cgroups."""

    def __init__(self, root, *options):
        self.root, self.containers = root, {}
        Path("pod-logs").mkdir()
        Path("termination-log").touch()
        logs = ("mount -t tmpfs none /var/log; mkdir /var/log/pods; "
                "mount --bind pod-logs /var/log/pods")
        self.server = Server("-a", "--freq=99", "--keep=5m", "--memory=256M", "--node=node-7",
                             "-o", "main.trace", *options,
                             prefix=[*after_mounting(logs), *OWN_PIDS])
        self.server.wait_for_streams(options.count("--push"))

    def start(self, cgroup, *command, set_up="true"):
        (self.root / cgroup).mkdir(parents=True, exist_ok=True)
        script = f"echo 0 >{self.root / cgroup}/cgroup.procs; {set_up}"
        return Worker(*self.server.inside, *after_mounting(script), *command)

    def start_pod(self, namespace, pod, container, *command):
        """A pod of one container, whose id goes in `containers`."""
        uid = uuid.uuid4()
        self.containers[pod] = secrets.token_hex(32)
        Path(f"pod-logs/{namespace}_{pod}_{uid}").mkdir()
        log = Path(f"pods/{uid}/containers/{container}/0badcafe")
        log.parent.mkdir(parents=True)
        log.touch()
        return self.start(f"kubepods/pod{uid}/{self.containers[pod]}", *command,
                          set_up=f"mount --bind {log} termination-log")
