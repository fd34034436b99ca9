"""What the real Helm makes of the chart's values. test_cluster.py gives the result to a cluster."""
import json
from pathlib import Path

import pytest
import yaml

from cluster import KUBERNETES, REPOSITORY, fetch_kubernetes
from harness import run

pytestmark = pytest.mark.cluster

CHART = REPOSITORY / "deploy/helm/ringside"
POD = "spec.template.spec"
CONTAINER = f"{POD}.containers.0"
# Each value that is text, where it lands, and what it is there.
TEXTS = {
    "image.tag": (f"{CONTAINER}.image", "ringside:{}"),
    "imagePullSecrets[0].name": (f"{POD}.imagePullSecrets.0.name", "{}"),
    "secretName": (f"{POD}.volumes.2.secret.secretName", "{}"),
    "push.tenant": (f"{CONTAINER}.args", "--push-tenant={}"),
    "push.credentialsKey": (f"{CONTAINER}.args", "--push-credentials=/etc/ringside/{}"),
    "push.caKey": (f"{CONTAINER}.args", "--push-ca=/etc/ringside/{}"),
    "push.labels.weight": (f"{CONTAINER}.args", "--label=weight={}"),
    "extraArgs[0]": (f"{CONTAINER}.args", "{}"),
    "extraEnv[0].value": (f"{CONTAINER}.env.2.value", "{}"),
    "extraEnv[0].valueFrom.secretKeyRef.key": (f"{CONTAINER}.env.2.valueFrom.secretKeyRef.key",
                                               "{}"),
    "nodeSelector.pool": (f"{POD}.nodeSelector.pool", "{}"),
    "tolerations[0].value": (f"{POD}.tolerations.0.value", "{}"),
    "priorityClassName": (f"{POD}.priorityClassName", "{}"),
    "podLabels.weight": ("spec.template.metadata.labels.weight", "{}"),
    "podAnnotations.optional": ("spec.template.metadata.annotations.optional", "{}"),
    "serviceAccount.name": (f"{POD}.serviceAccountName", "{}"),
    "securityContext.seccompProfile.localhostProfile": (
        f"{CONTAINER}.securityContext.seccompProfile.localhostProfile", "{}"),
}
# Text and true numbers and booleans, side by side.
UNQUOTED = """
image: {tag: 20260101}
imagePullSecrets: [{name: 1}]
secretName: 1234567
frequency: 1000000
port: 8080
files: {rotate: 86400000}
push: {url: http://store, every: 1.5, tenant: 1234567, labels: {canary: true}}
extraEnv:
  - {name: A, value: 1234567}
  - {name: B, valueFrom: {secretKeyRef: {name: 1, key: 2, optional: true}}}
resources: {limits: {cpu: 0.5, memory: 1073741824}}
nodeSelector: {gpu: true}
tolerations: [{key: 1, value: true, effect: NoExecute, tolerationSeconds: 3000000}]
affinity:
  nodeAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
      - {weight: 1, preference: {matchExpressions: [{key: cores, operator: Gt, values: [8]}]}}
podLabels: {1: 2}
podAnnotations: {prometheus.io/scrape: true, prometheus.io/port: 8080}
securityContext:
  runAsGroup: 1000000
  runAsNonRoot: false
  seccompProfile: {type: Unconfined}
  seLinuxOptions: {type: spc_t}
  appArmorProfile: {type: Localhost, localhostProfile: 1}
  capabilities: {add: [KILL]}
serviceAccount: {create: true, annotations: {account: 123456789012}}
updateStrategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 2}}
"""


def helm(*arguments, status=0):
    fetch_kubernetes()
    return run(KUBERNETES / "bin/helm", *arguments, status=status, env={"HOME": str(Path.cwd())})


def render(*arguments):
    """The objects, by their kind."""
    output = helm("template", CHART, *arguments).stdout
    return {each["kind"]: each for each in yaml.safe_load_all(output)}


def at(value, path):
    for key in path.split("."):
        value = value[int(key) if isinstance(value, list) else key]
    return value


def file_of(text):
    Path("values.yaml").write_text(text)
    return "--values=values.yaml"


def in_files(names, word):
    """Options that give each of the values this YAML word."""
    def put(tree, key, *rest):
        name, is_list, _ = key.partition("[")
        if not rest:
            tree[name] = ["WORD"] if is_list else "WORD"
            return
        below = tree.setdefault(name, [{}] if is_list else {})
        put(below[0] if is_list else below, *rest)

    values = {"push": {"url": "http://store"}}
    for name in names:
        put(values, *name.split("."))
    return [file_of(yaml.safe_dump(values).replace("WORD", word))]


def expect_everywhere(options, text):
    daemonset = render(*options)["DaemonSet"]
    for name, (path, form) in TEXTS.items():
        found = at(daemonset, path)
        wanted = form.format(text.replace(",", r"\,") if name.startswith("push.labels") else text)
        assert wanted in (found if isinstance(found, list) else [found]), name


@pytest.mark.parametrize("word", ["1234567", "9007199254740991", "true", "false", "2026-01-31",
                                  "12:30", "1.2.3", "$(VAR)", "a,b"])
def test_a_bare_word_in_a_file(word):
    expect_everywhere(in_files(TEXTS, word), word)


@pytest.mark.parametrize("text", ["007", "1.10", "no", "1e3", "null", "9" * 30, "$$(VAR)",
                                  """a: "b", 'c' #d \\ {{e}} <é>"""])
def test_quoted_text_in_a_file(text):
    expect_everywhere(in_files(TEXTS, json.dumps(text)), text)


@pytest.mark.parametrize("word", ["0", "2", "007", "1.10", "1234567", str(2**63 - 1), "9" * 30,
                                  "false", "no", "$(VAR)"])
def test_a_word_from_set(word):
    expect_everywhere(["--set=push.url=http://store", *(f"--set={name}={word}" for name in TEXTS)],
                      word)


@pytest.mark.parametrize("word, cause", [("1.10", "1.10 and 1.1"), ("1234e56", "loses digits"),
                                         ("9007199254740993", "loses digits")])
def test_what_yaml_has_lost_is_refused(word, cause):
    for name in TEXTS:
        message = helm("template", CHART, *in_files([name], word), status=1).stderr
        assert f"{name} has no quotes" in message and cause in message


@pytest.mark.parametrize("values, cause", [
    ("image: {tag: 2.0}", "2.0 and 2"), ("keep: 5", "keep is 5, with no unit"),
    ("files: {retainSize: 536870912}", "retainSize is 536870912, with no unit"),
    ("sysAdmin: 'false'", "sysAdmin"), ("serviceAccount: {create: 'false'}", "create"),
    ("extraArgs: [--label=a: b]", "extraArgs"), ("port: http", "port")])
def test_other_refusals(values, cause):
    assert cause in helm("template", CHART, file_of(values), status=1).stderr


def test_numbers_and_booleans_stay_where_kubernetes_wants_them():
    objects = render(file_of(UNQUOTED), "--namespace=123")
    daemonset, account = objects["DaemonSet"], objects["ServiceAccount"]
    pod, container = at(daemonset, POD), at(daemonset, CONTAINER)
    assert {"--freq=1000000", "--rotate=86400000", "--push-every=1.5"} <= set(container["args"])
    assert container["ports"][0]["containerPort"] == 8080
    assert container["resources"]["limits"] == {"cpu": 0.5, "memory": 1 << 30}
    assert at(container, "env.3.valueFrom.secretKeyRef.optional") is True
    assert at(pod, "tolerations.0.tolerationSeconds") == 3000000
    [[preferred]] = at(pod, "affinity.nodeAffinity").values()
    assert preferred["weight"] == 1
    assert at(preferred, "preference.matchExpressions.0.values") == ["8"]
    assert at(daemonset, "spec.updateStrategy.rollingUpdate.maxUnavailable") == 2
    assert at(daemonset, "metadata.namespace") == at(account, "metadata.namespace") == "123"
    assert at(account, "metadata.name") == pod["serviceAccountName"]
    assert at(account, "metadata.annotations.account") == "123456789012"


def test_a_security_context_changes_only_what_it_names():
    helm("lint", "--strict", CHART)
    [plain] = render().values()
    assert "serviceAccountName" not in at(plain, POD) and "updateStrategy" not in plain["spec"]
    default = at(plain, f"{CONTAINER}.securityContext")
    assert default["seccompProfile"] == {"type": "RuntimeDefault"}
    assert at(render(file_of(UNQUOTED))["DaemonSet"], f"{CONTAINER}.securityContext") == {
        **default, "runAsGroup": 1000000, "runAsNonRoot": False,
        "seccompProfile": {"type": "Unconfined"}, "seLinuxOptions": {"type": "spc_t"},
        "appArmorProfile": {"type": "Localhost", "localhostProfile": "1"},
        "capabilities": {"drop": ["ALL"], "add": [*default["capabilities"]["add"], "KILL"]}}
    # So it is after `helm upgrade --reuse-values` from a chart without these values.
    assert render("--set=securityContext=null,serviceAccount=null,updateStrategy=null") == {
        "DaemonSet": plain}
