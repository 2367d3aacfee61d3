"""What a VM's own scripts do at its start and at its end."""

import os
import subprocess

import pytest
import requests

from gpuladder.core.lane import LastWords
from gpuladder.remote.vm_scripts import no_upgrades


def startup_script(cloud, **settings):
    cloud.rent("gcp", **settings)
    items = cloud.calls("instances.insert")[-1]["body"]["metadata"]["items"]
    return next(item["value"] for item in items if item["key"] == "startup-script")


@pytest.mark.parametrize(
    ("packages", "called"),
    [
        (
            "installed libnvidia-compute-580\nconfig-files nvidia-old\ninstalled nvidia-utils-580\n",
            [
                "systemctl mask --now apt-daily.timer apt-daily-upgrade.timer",
                "apt-mark hold libnvidia-compute-580 nvidia-utils-580",
            ],
        ),
        ("", []),
    ],
)
def test_a_gpu_vm_holds_nvidias_packages_and_stops_upgrading_itself(cloud, tmp_path, packages, called):
    part = no_upgrades()
    assert startup_script(cloud).startswith(f"#!/bin/bash\n{part}")
    (decoys := tmp_path / "decoys").mkdir()
    (calls := tmp_path / "calls").touch()
    for name in ("systemctl", "apt-mark", "dpkg-query"):
        body = f"printf '{packages}'" if name == "dpkg-query" else f'echo {name} "$@" >>{calls}'
        (decoys / name).write_text(f"#!/bin/sh\n{body}\n")
        (decoys / name).chmod(0o755)
    subprocess.run(["bash", "-c", f"{part}wait"], env={"PATH": f"{decoys}:{os.defpath}"}, check=True)
    assert calls.read_text().splitlines() == called


def test_only_what_a_vm_said_on_its_last_boot_counts(cloud):
    vm, lane = cloud.rent("gcp"), cloud.lane("gcp")

    def say(key, text):
        url = f"{cloud.box.url}/metadata/{vm.id}/computeMetadata/v1/instance/guest-attributes/gpuladder/{key}"
        requests.put(url, text, headers={"Metadata-Flavor": "Google"}, timeout=30).raise_for_status()

    assert lane.last_words(vm) == LastWords(None, None)
    say("work", f"{vm.started - 1} no")
    say("guard", f"{vm.started} abc")
    assert lane.last_words(vm) == LastWords(None, "abc")
    for text, has_work in (("no", False), ("yes", True), ("perhaps", None)):
        say("work", f"{vm.started + 5} {text}")
        assert lane.last_words(vm).has_work is has_work
