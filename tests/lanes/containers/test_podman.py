"""Each recipe of install.md as it is printed, on an application that does not run as root."""

import json
import re

import pytest

from tests.lanes.containers.recipes import attempt, methods_in, recipe, shell
from tests.support.recording import until

NEIGHBOUR = "docker run --rm --pid=container:app --cap-drop=ALL"


@pytest.fixture(params=["musl", "debian"])
def image(request, checkout):
    yield request.param
    shell("docker rm --force --time 0 --all")


def launch(options, image):
    shell(f"docker run --detach --name app --cap-drop=ALL {options} {image}")
    until(lambda: "ready" in shell("docker logs app"))


@pytest.mark.parametrize(
    "heading", ["From the host", "From a neighbouring container", "As the application's user", "Copied in"]
)
def test_a_running_container(heading, image, checkout):
    launch("" if heading == "Copied in" else "--read-only --read-only-tmpfs=false", image)
    done = attempt(
        recipe(heading).replace("--read-only", "--read-only --read-only-tmpfs=false")
    )  # as Docker's
    assert done.returncode == 0, done.stderr
    assert "Object#serve" in methods_in(checkout / "profile.html")
    assert shell("docker inspect -f '{{.State.Running}}' app") == "true\n"


def test_the_entry_point(image, checkout):
    (checkout / "profiles").mkdir()
    shell(
        f"chown 1000 profiles; docker tag {image} shop; docker build -t wrapped -f - profiles",
        input=recipe("As the entry point"),
    )
    launch("--read-only --read-only-tmpfs=false --volume ./profiles:/profiles", "wrapped")
    shell("sleep 3; docker stop --time 60 app")
    assert shell("docker logs app") == "ready\nstopped\n"
    assert shell("docker inspect -f '{{.State.ExitCode}}' app") == "0\n"
    (report,) = checkout.glob("profiles/shop-*.html")
    assert "Object#serve" in methods_in(report)


def test_each_capability_that_the_docs_name_is_needed_and_enough(image):
    launch("", image)
    refused = attempt(f"{NEIGHBOUR} rbsample snapshot -p 1")
    (cure,) = re.findall("--cap-add=SYS_PTRACE", refused.stderr)
    assert "Object#serve" in shell(f"{NEIGHBOUR} {cure} rbsample snapshot -p 1 -s")

    assert "DAC_READ_SEARCH" in attempt(f"{NEIGHBOUR} {cure} rbsample heap -p 1").stderr
    census = json.loads(shell(f"{NEIGHBOUR} {cure} --cap-add=DAC_READ_SEARCH rbsample heap -p 1 --json"))
    assert {each["name"]: each["count"] for each in census["classes"]}["Order"] == 1234

    native = "rbsample record -p 1 -s -d 3 --native-all -o collapsed -f -"
    said = attempt(f"{NEIGHBOUR} {cure} {native}").stderr
    cures = re.findall(r"(?:podman: |Add it \(Docker: )(--cap-add \w+)", said)
    assert sorted(cures) == ["--cap-add DAC_READ_SEARCH", "--cap-add SYS_ADMIN"]
    allowed = attempt(f"{NEIGHBOUR} {cure} {' '.join(cures)} {native}")
    assert "--cap-add" not in allowed.stderr
    for method in ("Integer#times", "Process.wait"):  # one runs, and one is blocked
        assert re.search(rf"{method}.*\[native\]", allowed.stdout), allowed.stdout
