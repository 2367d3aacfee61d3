"""`image` on the real engine, with a real registry. Podman and Apptainer are real too."""

import json
import subprocess

import pytest

from tests.support import cluster, lab
from tests.support.desk import LINGER, Desk
from tests.support.images import LOGIN, PASSWORD, SHELL, apptainer_on
from tests.support.inputs import write
from tests.support.runs import manifest, status
from tests.support.sshd import require
from tests.support.world import CREATES

pytestmark = pytest.mark.slow
LOOKS = "cat /etc/image-name data/a ~/b; echo $OF_THE_IMAGE $KEY $(id -u)"
SAVES_ON_TERM = "trap 'echo saved >out; exit 3' TERM; echo training; sleep 600 & wait"


def has_no_password(world, *places):
    found = subprocess.run(["grep", "-rlD", "skip", PASSWORD, world.box.root / "state", *places], capture_output=True)
    return (found.stdout, PASSWORD in world.transcript) == (b"", False)


@pytest.fixture
def borrowed(world, lane):
    """A login where containers can start, and the settings that put a stack there."""
    require(lab.missing)
    require(cluster.missing)
    if subprocess.run(["unshare", "-Urm", "true"], user=cluster.ACCOUNT, cwd="/", capture_output=True).returncode:
        pytest.skip("This kernel gives an ordinary user no namespaces.")
    if lane == "slurm":
        with cluster.Cluster(may_mount=True) as site:
            yield site, {"clusters": [site.settings()], "uvInstallerUrl": site.uv_installer_url, "ttlDays": 1}
        return
    with lab.Lab(may_mount=True) as server:
        (world.box.home / ".ssh" / "config").write_text(server.ssh_config)
        # crun refuses a computer that has both versions of cgroups.
        server.ada.run(
            "mkdir -p .config/containers; cat >.config/containers/containers.conf", '[engine]\nruntime="runc"'
        )
        yield server.ada, server.settings


@pytest.mark.parametrize("lane", ["hosts", "slurm"])
def test_a_borrowed_computer_installs_and_runs_in_a_private_image_that_has_no_python_and_no_root(
    world, registry, lane, borrowed
):
    image, digest = registry.push("lab/tiny:1", User="1234", Env=["PATH=/usr/bin", "OF_THE_IMAGE=yes"])
    site, where = borrowed
    gpus = {"gpu": "none"} if lane == "hosts" else {"intent": "lora-7b"}
    desk = Desk(world, lanes=lane, image=image, setup="cat /etc/image-name >installed-in", **where, **gpus)
    (desk.code / "pyproject.toml").unlink(missing_ok=True)
    (desk.code / "uv.lock").unlink(missing_ok=True)
    world.env |= LOGIN
    data = write(world.box.root / "data", {"a": "one\n", "b": "two\n"})
    flags = ("--input", str(data), "--input", f"~/b={data}/b", "--secret", "KEY=abc", *LINGER)
    with apptainer_on(site):
        first = desk.run("a", f"({LOOKS}; cat installed-in) >out", *flags, "--json").ok().json()
        uid = site.run("id -u").stdout.split()[-1]
        assert (desk.result("a/out"), first["image"]) == (f"tiny\none\ntwo\nyes abc {uid}\ntiny\n", f"{image}@{digest}")

        second = desk.start("b", SAVES_ON_TERM, *LINGER)
        world.until(lambda: "training" in desk.cli("logs", second).stdout)
        cancelled = desk.cli("cancel", second, "--json").ok().json()
        desk.cli("pull", second).ok()
        assert (cancelled["machineStack"], cancelled["exitCode"], desk.result("b/out")) == ("a", 3, "saved\n")
        assert desk.cli("ssh", "a", "--", "in-image cat /etc/image-name").ok().stdout == "tiny\n"
        assert has_no_password(world, site.home, *[site.scratch] if lane == "slurm" else [])
        desk.cli("terminate", "a", "--yes").ok()


@pytest.mark.parametrize("api", ["graphql", pytest.param("rest", marks=pytest.mark.chaos)])
def test_a_pod_is_made_from_the_images_digest_with_a_login_that_goes_with_it(world, registry, api):
    image, digest = registry.push("lab/for-pods:1", (*SHELL, "apt-get"), Env=["CUDA_VERSION=12.8.1"])
    as_a_user, _ = registry.push("lab/for-pods:user", (*SHELL, "apt-get"), User="jovyan")
    world.configure(lanes="runpod", runpodApi=api)
    world.cli("run", "156", "--image", image, "--", "true").failed("or is private", code=77)
    world.env |= LOGIN
    world.cli("run", "156", "--image", f"{image}0", "--", "true").failed("has no '10'", code=78)
    world.cli("run", "156", "--image", as_a_user, "--", "true").failed("runs as jovyan")
    assert world.calls(*CREATES) == []

    world.cli("run", "156", "--image", image, "--keep", "--", 'echo "${GPULADDER_REGISTRY_PASSWORD-}" >out').ok()
    (created,) = (json.dumps(call["body"]) for call in world.calls(*CREATES))
    assert (f"{image.removesuffix(':1')}@{digest}" in created, '"reg_' in created) == (True, True)
    assert status(world)["image"] == manifest(world)["image"] == f"{image}@{digest}"
    assert len(world.box.state()["registryLogins"]) == 1
    assert has_no_password(world, world.project, world.machine()["home"])

    registry.push("lab/for-pods:1", (*SHELL, "apt-get"))
    world.cli("run", "156", "--image", image, "--", "true").failed("would need a new machine", "`image` was")
    world.destroy().ok()
    world.assert_nothing_left()
