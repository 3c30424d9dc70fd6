"""The recipes for pods and the DaemonSet, on a real node. The application's pod says runAsNonRoot."""

import json
import re
from pathlib import Path

import pytest

from tests.lanes.containers.node import PATIENCE, running_node
from tests.lanes.containers.recipes import attempt, methods_in, recipe, shell
from tests.support.pyroscope import PyroscopeServer
from tests.support.recording import until

APPLICATION = {
    "name": "app",
    "image": "localhost/debian:0.1",
    "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
}
USER = {"runAsNonRoot": True, "runAsUser": 1000, "runAsGroup": 1000}


@pytest.fixture(scope="module", autouse=True)
def node(images, tmp_path_factory):
    with running_node(tmp_path_factory.mktemp("node")):
        yield


@pytest.fixture
def pod(checkout):
    def create(level="privileged", patch="{}", **settings):
        spec = {"containers": [APPLICATION], "securityContext": USER, **settings}
        manifest = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "shop"}, "spec": spec}
        (checkout / "pod.json").write_text(json.dumps(manifest))
        (checkout / "patch.yaml").write_text(patch)
        shell(f"""
            kubectl label --overwrite namespace default pod-security.kubernetes.io/enforce={level}
            kubectl patch --local -f pod.json --patch-file patch.yaml -o json | kubectl create -f -
            kubectl wait --for=condition=Ready pod/shop --timeout={PATIENCE}s
        """)
        until(lambda: "ready" in shell("kubectl logs shop -c app"))

    yield create
    print(attempt("kubectl describe pod shop; kubectl logs shop --all-containers").stdout)
    shell("kubectl delete pod shop --grace-period 1")


@pytest.mark.parametrize("is_shared", [False, True], ids=["own processes", "shared processes"])
def test_kubectl_debug(pod, checkout, is_shared):
    pod(shareProcessNamespace=is_shared)
    shell(recipe("With kubectl debug"))
    assert "Object#serve" in methods_in(checkout / "profile.html")


def test_without_capabilities(pod, checkout):
    pod("baseline")
    assert "violates PodSecurity" in attempt(recipe("With kubectl debug")).stderr
    shell(recipe("Without capabilities"))
    assert "Object#serve" in methods_in(checkout / "profile.html")
    restricted = attempt(recipe("Without capabilities").replace("=baseline", "=restricted"))
    assert "process_vm_readv is blocked" in restricted.stderr + (checkout / "profile.html").read_text()


def test_the_sidecar(pod):
    with PyroscopeServer() as server:
        aliases = [{"ip": "127.0.0.1", "hostnames": ["pyroscope"]}]
        sidecar = recipe("As a sidecar").replace("4040", str(server.server_port))
        pod(patch=sidecar, hostNetwork=True, hostAliases=aliases)
        until(lambda: "Object#serve" in server.ingested.get(timeout=PATIENCE).text)


def test_the_daemonset(pod, checkout):
    pod(containers=[{**APPLICATION, "resources": {"limits": {"memory": "100Mi"}}}])
    manifest = (checkout / "deploy/daemonset.yaml").read_text()
    shell("kubectl apply -f -", input=re.sub("image: .*", "image: localhost/rbsample:0.1", manifest))
    shell(f"kubectl -n rbsample rollout status daemonset/rbsample --timeout={PATIENCE}s")
    report = (
        "kubectl -n rbsample exec daemonset/rbsample -- rbsample report -i /var/lib/rbsample -f collapsed"
    )
    until(lambda: "Object#serve" in attempt(f"sleep 1; {report}").stdout, PATIENCE)
    name = shell("kubectl -n rbsample get pods -o jsonpath={.items[0].metadata.name}")
    assert "rbsample_" in shell(
        f"kubectl get --raw /api/v1/namespaces/rbsample/pods/{name}:9464/proxy/metrics"
    )

    inside = "kubectl -n rbsample exec daemonset/rbsample -- rbsample"
    places = {(each["pod"], each["container"]) for each in json.loads(shell(f"{inside} ps --json"))}
    container = shell("kubectl get pod shop -o jsonpath={.status.containerStatuses[0].containerID}")
    assert places == {("shop", container.removeprefix("containerd://")[:12])}

    attempt(
        "kubectl exec shop -- ruby -e 'def hoard(all) = loop { all << \"x\" * 2**20; sleep 0.1 }; hoard([])'"
    )
    (report,) = until(lambda: list(Path("/var/lib/rbsample").glob("incidents/2*out-of-memory*/report.md")))
    assert "Object#hoard" in report.read_text()
    shell("kubectl -n rbsample delete daemonset rbsample")
