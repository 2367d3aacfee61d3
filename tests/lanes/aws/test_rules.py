"""What needs no call: the rungs, the prices of traffic, the user data and the console."""

import gzip
import random
import subprocess

import pytest

from gpuladder.core.errors import SettingsError
from gpuladder.core.records import Rung, Terms, WatchdogStart
from gpuladder.core.traffic import Bucket
from gpuladder.lanes.aws.console import host_key_in, words_in
from gpuladder.lanes.aws.shapes import SHAPES
from gpuladder.lanes.aws.spec import SPEC
from gpuladder.lanes.aws.user_data import MOST_BYTES, user_data
from tests.support.aws_lane import ON_AWS
from tests.support.fakes import order_for, settings_for


def rungs(**settings):
    return order_for({}, **ON_AWS | settings).request.rungs


def test_the_table_of_types_agrees_with_what_ec2_says_of_them():
    from moto.ec2.models.instance_types import INSTANCE_TYPES

    for name, shape in SHAPES.items():
        told = INSTANCE_TYPES[name]
        gpus = sum(card["Count"] for card in told.get("GpuInfo", {}).get("Gpus", []))
        size = told["VCpuInfo"]["DefaultVCpus"], told["MemoryInfo"]["SizeInMiB"] / 1024, gpus
        assert (shape.cpus, shape.memory_gb, shape.gpus.count) == size, name


@pytest.mark.parametrize(
    ("settings", "first"),
    [
        ({}, "g6.xlarge"),
        ({"cpus": 10}, "g6.4xlarge"),
        ({"intent": "lora-7b"}, "p5.4xlarge"),
        ({"intent": "sweep-8g-a100"}, "p4de.24xlarge"),
        ({"intent": "ft-70b"}, "p5en.48xlarge"),
        ({"gpuType": "a10g", "gpuCount": 4}, "g5.12xlarge"),
        ({"gpu": "40GB+"}, "g6e.xlarge"),
        ({"gpu": "none", "memoryGb": 30}, "r6i.xlarge"),
    ],
    ids=str,
)
def test_the_first_rung_is_the_cheapest_type_that_will_do(settings, first):
    rung = rungs(**settings)[0]
    assert (rung.options["instanceType"], rung.skip) == (first, None)


def test_it_never_adds_gpus_to_reach_a_size_that_aws_sells():
    assert [rung.skip for rung in rungs(intent="ft-7b")] == ["AWS sells no machine with 4 x A100"]


def test_regions_come_in_the_order_given_each_with_spot_first_where_that_is_allowed():
    names = [rung.name for rung in rungs(awsRegions="US-West-2, us-east-1,us-west-2", hours=1)]
    assert names == [f"aws_{market}_l4_{it}" for it in ("us-west-2", "us-east-1") for market in ("spot", "ondemand")]
    assert [(rung.site, rung.zones) for rung in rungs(awsZones="eu-west-1b")] == [("aws:eu-west-1", ("eu-west-1b",))]


def test_a_key_in_the_environment_does_not_turn_it_on():
    environ = {"AWS_ACCESS_KEY_ID": "AKIA", "AWS_SECRET_ACCESS_KEY": "secret", "AWS_PROFILE": "lab"}
    assert SPEC.sites(settings_for(environ), environ) == []


@pytest.mark.parametrize("bad", [{"awsRegions": "us-east-1a"}, {"awsImage": "ubuntu"}, {"awsSubnets": "vpc-12345678"}])
def test_a_value_of_the_wrong_kind_is_refused_by_its_key(bad):
    with pytest.raises(SettingsError, match=next(iter(bad))):
        settings_for({}, **bad)


@pytest.mark.parametrize(
    ("bucket", "to_send", "to_fetch"),
    [
        (Bucket(provider="s3", region="us-east-1"), 0, 0),
        (Bucket(provider="s3", region="eu-west-1"), 0.02, 0.02),
        (Bucket(provider="gs"), 0.09, 0.12),
        (Bucket(provider="other"), 0.09, 0),
        (Bucket(provider="folder"), 0, 0),
    ],
)
def test_traffic_is_free_only_within_the_region(bucket, to_send, to_fetch):
    rung = Rung(name="any", lane="aws", options={"region": "us-east-1"})
    assert (SPEC.traffic_price(rung, bucket), SPEC.fetch_price(rung, bucket)) == (to_send, to_fetch)


def packed(guard):
    start = WatchdogStart(Terms(expires=2_000_000_000, grace_seconds=600), guard, 2_000_000_000, 10)
    return user_data(start, "my 'work'", is_spot=True, public_key="ssh-ed25519 AAAA")


def test_the_longest_plain_guard_fits_and_one_that_cannot_is_refused():
    chance = random.Random(1)
    data = packed("".join(chr(chance.randrange(32, 127)) for _ in range(4096)))
    assert len(data) <= MOST_BYTES
    subprocess.run(["bash", "-n"], input=gzip.decompress(data), check=True)
    with pytest.raises(SettingsError, match="16384 bytes of user data, and this `guard`"):
        packed("".join(chr(chance.randrange(0x4E00, 0x9FFF)) for _ in range(4096)))


def test_only_a_whole_key_between_cloud_inits_lines_is_the_host_key():
    keys = "ecdsa-sha2-nistp256 AAAAEC== root@ip\r\nssh-ed25519 AAAAED+/ root@ip\r\n"
    begun = f"ssh-ed25519 AAAAUSER ada\r\n-----BEGIN SSH HOST KEY KEYS-----\r\n{keys}"
    assert host_key_in(begun) is None
    assert host_key_in(f"{begun}-----END SSH HOST KEY KEYS-----\r\n") == "ssh-ed25519 AAAAED+/"


def test_only_the_last_words_of_this_boot_count():
    said = [(99, "guard abc"), (100, "work no"), (101, "work yes")]
    console = "".join(f"[ 12.5] bash[700]: gpuladder-word {at} {text}\r\n" for at, text in said)
    assert words_in(console, since=100) == {"work": "yes"}
