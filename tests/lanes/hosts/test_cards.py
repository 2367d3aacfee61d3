"""Which of a host's cards are offered, and how `hosts` is read."""

import pytest

from gpuladder.core.errors import SettingsError
from gpuladder.core.ranking import rank
from gpuladder.lanes.hosts.cards import Hardware, HostCard, rungs_of
from gpuladder.lanes.hosts.spec import site_of
from tests.support.fakes import BOTH_CLOUDS, order_for, settings_for

MIB = {
    "NVIDIA GeForce RTX 3090": 24576,
    "NVIDIA RTX A6000": 49140,
    "NVIDIA A100-PCIE-40GB": 40960,
    "NVIDIA H100 PCIe": 81559,
    "NVIDIA H200": 143771,
    "Tesla V100-SXM2-32GB": 32768,
    "NVIDIA TITAN RTX": 24576,
}


def offered(names, lacks=(), **config):
    cards = tuple(HostCard.read(f"GPU-{at}", "free", str(MIB[name]), name) for at, name in enumerate(names))
    settings = settings_for({}, hosts="lab", **config)
    return rank(list(rungs_of(site_of("lab"), Hardware(32, 256, cards, lacks), settings)), settings).rungs


@pytest.mark.parametrize(
    ("config", "cards"),
    [
        ({"intent": "eval"}, ["RTX 3090", "A100-40", "A6000", "H100 PCIe", "H200"]),
        ({"intent": "lora-7b"}, ["A100-40", "A6000", "H100 PCIe", "H200"]),
        ({"intent": "lora-7b-h100"}, ["H100 PCIe", "H200"]),
        ({"intent": "lora-7b", "minGpuMemoryGb": 100}, ["H200"]),
        ({"gpu": "48GB+"}, ["A6000", "H100 PCIe", "H200"]),
        ({"gpu": "V100"}, ["V100-SXM2-32GB"]),
        ({"gpuType": "H100"}, ["H100 PCIe"]),
        ({"gpuType": "NVIDIA TITAN RTX"}, ["TITAN RTX"]),
        ({"gpu": "none"}, ["none"]),
        ({"gpuCount": 2}, []),
        ({"cpus": 64}, []),
    ],
)
def test_any_card_that_will_do_is_offered_and_the_smallest_first(config, cards):
    tried = [rung.gpu_type for rung in offered(MIB, **config) if not rung.skip]
    assert len(tried) == len(cards)
    assert all(map(str.endswith, tried, cards)), tried


def test_a_host_that_will_not_do_says_why():
    assert (
        offered(["NVIDIA RTX A6000"], intent="ft-7b")[0].skip
        == "it has 1 x NVIDIA RTX A6000, which will not do for 4 x A100"
    )
    assert offered(MIB, lacks=("git", "flock"))[0].skip == "it lacks git, flock"


@pytest.mark.parametrize(
    "written",
    [
        ["gpu1", "ada@gpu2.lab", "ssh://ada@[::1]:2222"],
        '["gpu1","ada@gpu2.lab","ssh://ada@[::1]:2222"]',
        "[gpu1, ada@gpu2.lab, 'ssh://ada@[::1]:2222']",
        " gpu1,ada@gpu2.lab\r\n ssh://ada@[::1]:2222 gpu1,",
    ],
)
def test_hosts_is_written_as_lanes_is(written):
    assert settings_for({}, hosts=written).hosts == ("gpu1", "ada@gpu2.lab", "ssh://ada@[::1]:2222")


@pytest.mark.parametrize(
    ("config", "fix"),
    [
        ({"hosts": "gpu1:2222"}, "ssh://gpu1:2222"),
        ({"hosts": "gpu1 -p 2222"}, "no options"),
        ({"hosts": "ssh gpu1"}, "write an alias"),
        ({"hosts": ["gpu1; true"]}, "write an alias"),
        ({"hosts": [f"gpu{number}" for number in range(65)]}, "at most 64"),
        ({"hostsFolder": "scratch"}, "absolute"),
    ],
)
def test_what_ssh_would_not_take_is_refused_with_the_fix(config, fix):
    with pytest.raises(SettingsError, match=fix):
        settings_for({}, **config)


def test_hosts_come_first_and_cost_nothing_and_are_not_mentioned_unless_set():
    first, second, third, *_ = order_for(BOTH_CLOUDS, hosts="gpu1,gpu2").request.rungs
    assert [(rung.name, rung.price) for rung in (first, second)] == [("hosts_gpu1", 0), ("hosts_gpu2", 0)]
    assert third.lane == "gcp"
    assert "hosts" not in {rung.lane for rung in order_for(BOTH_CLOUDS).request.rungs}
