"""A Kubernetes cluster of one node, with containerd. It needs the namespaces of ci/isolated."""

import json
import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.lanes.containers.recipes import attempt, shell
from tests.support.recording import until

ADDRESS = "10.88.0.1"
SOCKET = "/run/containerd/containerd.sock"
PATIENCE = 300
IMAGES = ("rbsample", "debian", "pause")

CONTAINERD = """
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:0.1"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {{bin_dir = "/usr/lib/cni", conf_dir = "{folder}/cni"}}
[plugins."io.containerd.internal.v1.opt"]
path = "{folder}/opt"
"""
NETWORK = {
    "cniVersion": "0.4.0",
    "name": "pods",
    "type": "bridge",
    "bridge": "pods",
    "ipam": {"type": "host-local", "subnet": "10.88.0.0/24"},
}
# The kubelet insists on these. The machine keeps its own, and in our namespace a file covers each.
SYSCTLS = {"vm/overcommit_memory": 1, "kernel/panic": 10, "kernel/panic_on_oops": 1}
KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "containerRuntimeEndpoint": f"unix://{SOCKET}",
    "enforceNodeAllocatable": [],
    "evictionHard": {"memory.available": "1Mi"},
    "failSwapOn": False,
    "localStorageCapacityIsolation": False,
    "makeIPTablesUtilChains": False,
    "oomScoreAdj": 0,
    "resolvConf": "",
    "volumePluginDir": "/var/lib/kubelet/volume-plugins",
}


@contextmanager
def running_node(folder: Path):
    """Sets KUBECONFIG. Each program's log is in `folder`."""
    programs = []

    def start(command):
        with open(folder / f"{command.split()[0]}.log", "w") as log:
            programs.append(subprocess.Popen(command.split(), cwd=folder, stdout=log, stderr=log))

    def wait_for(command):
        def is_done():
            assert not [program.args[0] for program in programs if program.poll() is not None], (
                f"see {folder}"
            )
            return attempt(f"sleep 2; {command}").returncode == 0

        until(is_done, PATIENCE)

    os.environ["KUBECONFIG"] = str(folder / "kubeconfig")
    _configure(folder)
    client = "--kubeconfig kubeconfig"
    try:
        start("etcd --data-dir /var/lib/etcd")
        start("containerd --config containerd.toml")
        start(
            f"kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address {ADDRESS}"
            " --token-auth-file tokens.csv --service-account-issuer test --service-account-key-file key.pem"
            " --service-account-signing-key-file key.pem --service-cluster-ip-range 10.96.0.0/24"
            " --kubelet-preferred-address-types InternalIP --cert-dir pki"
            " --watch-cache=false"  # etcd 3.4 can't feed it
        )
        wait_for("kubectl get --raw /readyz")
        for name in IMAGES:
            tagged = f"localhost/{name}:0.1"
            shell(f"docker tag {name} {tagged}; docker save {tagged} | ctr -n k8s.io images import -")
        alone = "--leader-elect=false --secure-port 0"
        start(f"kube-controller-manager {client} {alone} --service-account-private-key-file key.pem")
        start(f"kube-scheduler {client} {alone}")
        start(f"kubelet {client} --config kubelet.json --node-ip {ADDRESS} --hostname-override node")
        wait_for("kubectl get serviceaccount default && kubectl wait --for=condition=Ready node/node")
        yield
    finally:
        for program in programs:
            program.kill()
            program.wait()


def _configure(folder):
    for name, value in SYSCTLS.items():
        shell(f"file=$(mktemp -p .); echo {value} >$file; mount --bind $file /proc/sys/{name}", cwd=folder)
    (folder / "cni").mkdir()
    (folder / "cni/pods.conf").write_text(json.dumps(NETWORK))
    (folder / "containerd.toml").write_text(CONTAINERD.format(folder=folder))
    (folder / "kubelet.json").write_text(json.dumps(KUBELET))
    (folder / "tokens.csv").write_text("test,admin,1,system:masters\n")
    shell(
        f"""
        ip link add name pods type bridge; ip address add {ADDRESS}/24 dev pods; ip link set pods up
        openssl genrsa -out key.pem
        kubectl config set-cluster test --server https://127.0.0.1:6443 --insecure-skip-tls-verify
        kubectl config set-credentials admin --token test
        kubectl config set-context test --cluster test --user admin; kubectl config use-context test
        tar -c -C /usr/bin catatonit | docker import --change 'ENTRYPOINT ["/catatonit", "-P"]' - pause
        """,
        cwd=folder,
    )
