"""The AWS stand-in, through plain botocore."""

import gzip
import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

import botocore.loaders
import botocore.session
import pytest
import requests
from botocore.config import Config
from botocore.exceptions import ClientError

from tests.sandbox.clients import eventually

ZONE = "us-east-1a"
DEEP_LEARNING = "/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id"
SSH = [{"IpProtocol": "tcp", "FromPort": 22, "ToPort": 22, "IpRanges": [{"CidrIp": "0.0.0.0/0"}]}]
ONE_TIME = {"InstanceMarketOptions": {"MarketType": "spot"}}
PERSISTENT = {
    "InstanceMarketOptions": {
        "MarketType": "spot",
        "SpotOptions": {"SpotInstanceType": "persistent", "InstanceInterruptionBehavior": "stop"},
    }
}
LISTS = ("machines", "volumes", "securityGroups", "placementGroups", "keyPairs", "addresses", "spotRequests")
# Reading EC2's model takes longer than most of these tests.
_MODELS = botocore.loaders.create_loader()


class Aws:
    def __init__(self, client):
        self.box, self._client = client.box, client
        self.ec2 = self.service("ec2")

    def service(self, name, region="us-east-1", profile="sandbox"):
        session = botocore.session.Session(profile=profile)
        session.register_component("data_loader", _MODELS)
        return session.create_client(name, region, config=Config(retries={"total_max_attempts": 1}, proxies={}))

    def scenario(self, **keys):
        self.box.set_scenario({"aws": keys})

    def launch(self, zone=ZONE, ec2=None, **changes):
        order = {"ImageId": f"resolve:ssm:{DEEP_LEARNING}", "InstanceType": "g5.xlarge", "MinCount": 1, "MaxCount": 1}
        reply = (ec2 or self.ec2).run_instances(**order | {"Placement": {"AvailabilityZone": zone}} | changes)
        return reply["Instances"][0]

    def running(self, **changes):
        return self.wait(self.launch(**changes)["InstanceId"], "running")

    def get(self, id):
        return self.ec2.describe_instances(InstanceIds=[id])["Reservations"][0]["Instances"][0]

    def listed(self, **filters):
        asked = [{"Name": name, "Values": [value]} for name, value in filters.items()]
        pages = self.ec2.get_paginator("describe_instances").paginate(Filters=asked)
        return list(pages.search("Reservations[].Instances[]"))

    def wait(self, id, state):
        return eventually(lambda: (found := self.get(id))["State"]["Name"] == state and found)

    def spot_request(self, instance):
        ids = [instance["SpotInstanceRequestId"]]
        [found] = self.ec2.describe_spot_instance_requests(SpotInstanceRequestIds=ids)["SpotInstanceRequests"]
        return found["State"], found["Status"]["Code"]

    def group(self, rules=SSH):
        id = self.ec2.create_security_group(GroupName=f"g{time.monotonic_ns()}", Description="ssh")["GroupId"]
        if rules:
            self.ec2.authorize_security_group_ingress(GroupId=id, IpPermissions=rules)
        return id

    def reachable(self, **changes):
        self.ec2.import_key_pair(KeyName="mine", PublicKeyMaterial=self._client.public_key)
        id = self.running(**{"KeyName": "mine", "SecurityGroupIds": [self.group()]} | changes)["InstanceId"]
        eventually(lambda: "END SSH HOST KEY" in self.console(id))
        return id

    def console(self, id):
        return self.ec2.get_console_output(InstanceId=id, Latest=True).get("Output", "")

    def ssh(self, id, command):
        port = self.box.defaults["awsSshPort"]
        return self._client.ssh(port, command, to=f"ubuntu@{self.get(id)['PublicIpAddress']}")

    def left(self):
        return {name: len(items) for name in LISTS if (items := self.box.state()[name])}


@pytest.fixture
def aws(client, monkeypatch):
    for name in ("HOME", "AWS_CONFIG_FILE", "AWS_EC2_METADATA_DISABLED"):
        monkeypatch.setenv(name, client.box.env[name])
    for name in ("AWS_ENDPOINT_URL", "AWS_SHARED_CREDENTIALS_FILE", "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS"):
        monkeypatch.delenv(name, raising=False)
    return Aws(client)


def refusal(call, *args, **params):
    with pytest.raises(ClientError) as raised:
        call(*args, **params)
    return raised.value.response["Error"]["Code"]


def tagged(*kinds, **tags):
    listed = [{"Key": key, "Value": value} for key, value in tags.items()]
    return {"TagSpecifications": [{"ResourceType": kind, "Tags": listed} for kind in kinds]}


@pytest.mark.slow
def test_a_sandbox_loads_neither_moto_nor_botocore_until_it_is_called(request):
    program = "import sys\nfrom sandbox.world import Sandbox\nwith Sandbox() as box: box.state()\n"
    program += "print({'moto', 'botocore'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], cwd=request.config.rootpath) == b"set()\n"


def test_each_service_refuses_a_bad_or_expired_key_in_its_own_words(aws):
    def answers(profile, region="us-east-1"):
        return [
            refusal(aws.service("ec2", region, profile).describe_instances),
            refusal(aws.service("sts", region, profile).get_caller_identity),
            refusal(aws.service("ssm", region, profile).get_parameter, Name=DEEP_LEARNING),
        ]

    unknown = ["AuthFailure", "InvalidClientTokenId", "UnrecognizedClientException"]
    assert answers("sandbox-unknown") == answers("sandbox", "af-south-1") == unknown
    assert answers("sandbox-wrong-secret") == ["AuthFailure", "SignatureDoesNotMatch", "InvalidSignatureException"]
    assert answers("sandbox-expired") == ["RequestExpired", "ExpiredToken", "ExpiredTokenException"]

    aws.scenario(optedIn=["af-south-1"], instances=[{"name": "theirs"}])
    assert aws.service("ec2", "af-south-1").describe_instances()["Reservations"] == []
    assert len(aws.service("ec2", profile="sandbox-session").describe_instances()["Reservations"]) == 1
    assert aws.service("ec2", profile="sandbox-other").describe_instances()["Reservations"] == []
    first, rotated, other = (
        aws.service("sts", profile=name).get_caller_identity()["Account"]
        for name in ("sandbox", "sandbox-rotated", "sandbox-other")
    )
    assert first == rotated != other


def test_a_token_launches_once_in_each_zone_even_if_the_reply_was_lost(aws):
    aws.scenario(pendingSeconds=60, faults=[{"operation": "RunInstances", "answer": "internal_error", "applied": True}])
    assert refusal(aws.launch, ClientToken="t") == "InternalError"
    aws.scenario(pendingSeconds=60, pageSize=1)
    [first] = aws.listed(**{"client-token": "t"})
    assert aws.launch(ClientToken="t")["InstanceId"] == first["InstanceId"]
    assert refusal(aws.launch, ClientToken="t", InstanceType="g5.2xlarge") == "IdempotentParameterMismatch"
    assert aws.launch("us-east-1b", ClientToken="t")["InstanceId"] != first["InstanceId"]
    assert len(aws.listed(**{"client-token": "t"})) == 2
    assert aws.listed(**{"client-token": "u"}) == []


def test_a_launch_needs_an_offering_quota_and_stock_and_may_still_die(aws):
    quotas = {"L-DB2E81BA": 0, "us-east-1/L-DB2E81BA": 4, "L-3819A6DF": 0}
    aws.scenario(stock=["us-east-1b/g5.*/on-demand"], quotas=quotas, dyingLaunches=1, pendingSeconds=0.2)
    assert refusal(aws.launch, "us-east-1e") == "Unsupported"
    assert refusal(aws.launch) == "InsufficientInstanceCapacity"
    assert refusal(aws.launch, **ONE_TIME) == "MaxSpotInstanceCountExceeded"
    assert refusal(aws.launch, DryRun=True) == "DryRunOperation"
    accepted = aws.launch("us-east-1b")
    assert (accepted["State"]["Name"], accepted.get("PublicIpAddress")) == ("pending", None)
    assert (
        aws.wait(accepted["InstanceId"], "terminated")["StateReason"]["Code"] == "Server.InsufficientInstanceCapacity"
    )
    aws.launch("us-east-1b")
    assert refusal(aws.launch, "us-east-1b") == "VcpuLimitExceeded"
    limits = [
        aws.service("service-quotas", region).get_service_quota(ServiceCode="ec2", QuotaCode="L-DB2E81BA")["Quota"]
        for region in ("us-east-1", "us-west-2")
    ]
    assert [limit["Value"] for limit in limits] == [4, 0]


def test_a_launch_with_bad_parameters_leaves_nothing(aws):
    small_disk = [{"DeviceName": "/dev/sda1", "Ebs": {"VolumeSize": 10}}]
    unstoppable = {"MarketType": "spot", "SpotOptions": {"SpotInstanceType": "persistent"}}
    for changes, code in [
        ({"UserData": "x" * 16_385}, "InvalidParameterValue"),
        ({"ImageId": "ami-0123456789abcdef0"}, "InvalidAMIID.NotFound"),
        ({"InstanceType": "g5g.xlarge"}, "InvalidParameterValue"),
        ({"BlockDeviceMappings": small_disk}, "InvalidBlockDeviceMapping"),
        ({"SecurityGroupIds": ["sg-0123"]}, "InvalidGroup.NotFound"),
        ({"KeyName": "none"}, "InvalidKeyPair.NotFound"),
        ({"InstanceMarketOptions": unstoppable}, "InvalidParameterCombination"),
        (tagged("spot-instances-request", a="b"), "InvalidParameterValue"),
        (tagged("instance", a="b" * 257), "InvalidParameterValue"),
    ]:
        assert refusal(aws.launch, **changes) == code, changes
    aws.scenario(noDefaultVpc=["us-east-*"])
    assert refusal(aws.launch) == refusal(aws.group) == "VPCIdNotSpecified"
    assert aws.ec2.describe_vpcs(Filters=[{"Name": "isDefault", "Values": ["true"]}])["Vpcs"] == []
    assert aws.ec2.describe_subnets(Filters=[{"Name": "default-for-az", "Values": ["true"]}])["Subnets"] == []
    assert aws.left() == {}


def test_what_is_new_is_not_found_for_a_while(aws):
    aws.scenario(lagSeconds=60, groupLagSeconds=60, pendingSeconds=60)
    id = aws.launch()["InstanceId"]
    assert aws.listed() == []
    assert (
        refusal(aws.get, id) == refusal(aws.ec2.terminate_instances, InstanceIds=[id]) == "InvalidInstanceID.NotFound"
    )
    assert refusal(aws.group) == "InvalidGroup.NotFound"
    assert [group["GroupName"] for group in aws.ec2.describe_security_groups()["SecurityGroups"]] == ["default"]
    assert aws.left() == {"machines": 1, "volumes": 1, "securityGroups": 1}


def test_requests_are_throttled_by_region_and_action(aws):
    aws.scenario(rateScale=1000, stock=[])
    assert [refusal(aws.launch) for _ in range(6)] == ["InsufficientInstanceCapacity"] * 5 + ["RequestLimitExceeded"]
    assert refusal(aws.launch, "us-east-2a", aws.service("ec2", "us-east-2")) == "InsufficientInstanceCapacity"
    assert aws.listed() == []
    assert [call["status"] for call in aws.box.state()["calls"]][4:] == [500, 503, 500, 200]


def test_a_group_is_held_until_termination_and_a_kept_volume_outlasts_it(aws):
    aws.scenario(pendingSeconds=60, deleteSeconds=60)
    group, kept = aws.group(), [{"DeviceName": "/dev/sda1", "Ebs": {"DeleteOnTermination": False, "Encrypted": True}}]
    interface = {"DeviceIndex": 0, "Groups": [group], "AssociatePublicIpAddress": True}
    ids = [
        aws.launch(NetworkInterfaces=[interface], **more)["InstanceId"] for more in ({}, {"BlockDeviceMappings": kept})
    ]
    aws.ec2.terminate_instances(InstanceIds=ids)
    assert refusal(aws.ec2.delete_security_group, GroupId=group) == "DependencyViolation"
    for id in ids:
        requests.delete(f"{aws.box.url}/machines/{id}").raise_for_status()
    aws.ec2.delete_security_group(GroupId=group)
    assert [instance["State"]["Name"] for instance in aws.listed()] == ["terminated"] * 2
    assert aws.left() == {"volumes": 1}
    [volume] = aws.ec2.describe_volumes()["Volumes"]
    assert (volume["State"], volume["Size"], volume["Encrypted"]) == ("available", 75, True)
    assert aws.ec2.describe_network_interfaces()["NetworkInterfaces"] == []


def test_a_policy_decides_by_action_resource_and_tags(aws):
    def allow(action, resource="*", **condition):
        return {"Effect": "Allow", "Action": action, "Resource": resource, "Condition": condition}

    others = [f"arn:aws:ec2:*:*:{kind}/*" for kind in ("image", "subnet", "security-group", "volume", "network-*")]
    statements = [
        allow(["ec2:Describe*", "ssm:GetParameters"]),
        allow("ec2:RunInstances", others),
        allow("ec2:RunInstances", "arn:aws:ec2:*:*:instance/*", Null={"aws:RequestTag/ours": "false"}),
        allow("ec2:TerminateInstances", StringLike={"aws:ResourceTag/ours": "y*"}),
        allow("ec2:CreateTags", StringEquals={"ec2:CreateAction": "RunInstances"}),
    ]
    for missing in range(3), range(1, 5):
        aws.scenario(policy={"Statement": [statements[index] for index in missing]})
        assert refusal(aws.launch, **tagged("instance", ours="yes")) == "UnauthorizedOperation"
    aws.scenario(
        policy={"Statement": statements}, instances=[{"name": "theirs"}], pendingSeconds=60, spotRoleExists=False
    )
    [theirs] = [instance["InstanceId"] for instance in aws.listed()]
    assert refusal(aws.launch) == refusal(aws.launch, DryRun=True) == "UnauthorizedOperation"
    assert refusal(aws.launch, **tagged("instance", ours="yes"), **ONE_TIME).endswith("RoleCreationNotPermitted")
    assert refusal(aws.ec2.create_tags, Resources=[theirs], Tags=[{"Key": "ours"}]) == "UnauthorizedOperation"
    assert refusal(aws.ec2.terminate_instances, InstanceIds=[theirs]) == "UnauthorizedOperation"
    assert refusal(aws.service("ssm").get_parameter, Name=DEEP_LEARNING) == "AccessDeniedException"
    aws.ec2.terminate_instances(InstanceIds=[aws.launch(**tagged("instance", ours="yes"))["InstanceId"]])


def test_the_catalogs_agree_with_each_other(aws):
    def prices(**terms):
        filters = [{"Type": "ANY_OF", "Field": field, "Value": value} for field, value in terms.items()]
        listed = aws.service("pricing").get_products(ServiceCode="AmazonEC2", Filters=filters)["PriceList"]
        terms = [term for product in listed for term in json.loads(product)["terms"]["OnDemand"].values()]
        return [float(rate["pricePerUnit"]["USD"]) for term in terms for rate in term["priceDimensions"].values()]

    aws.scenario(prices={"p5.48xlarge": 50})
    linux = {"operatingSystem": "Linux", "tenancy": "Shared", "preInstalledSw": "NA", "capacitystatus": "Used"}
    # The one at no price is a capacity block.
    assert prices(regionCode="us-east-1", instanceType="p5.48xlarge", **linux) == [0, 50]
    assert prices(regionCode="us-east-1,us-west-2", volumeApiName="gp3") == [0.08, 0.08]
    wanted = [{"Name": "instance-type", "Values": ["p5.48*"]}]
    offerings = aws.ec2.describe_instance_type_offerings(LocationType="availability-zone", Filters=wanted)
    history = aws.ec2.describe_spot_price_history(
        Filters=wanted, ProductDescriptions=["Linux/UNIX"], StartTime=datetime.now(UTC) + timedelta(seconds=60)
    )["SpotPriceHistory"]
    zones = sorted(offering["Location"] for offering in offerings["InstanceTypeOfferings"])
    assert [entry["AvailabilityZone"] for entry in history] == zones != []
    assert all(10 < float(entry["SpotPrice"]) < 50 for entry in history)
    [specification] = aws.ec2.describe_instance_types(Filters=wanted)["InstanceTypes"]
    assert [(gpu["Name"], gpu["Count"]) for gpu in specification["GpuInfo"]["Gpus"]] == [("H100", 8)]
    image = aws.service("ssm").get_parameter(Name=DEEP_LEARNING)["Parameter"]["Value"]
    assert aws.ec2.describe_images(ImageIds=[image])["Images"][0]["OwnerId"] == "898082745236"
    assert refusal(aws.service("ec2", "us-west-2").describe_images, ImageIds=[image]) == "InvalidAMIID.NotFound"


UNITS = """#!/bin/bash
echo first boot >>/home/ubuntu/log
cat >/etc/systemd/system/each.service <<EOF
[Service]
User=ubuntu
StandardOutput=journal+console
ExecStart=/bin/sh -c 'echo service >>~/log; echo I am up; exec sleep 600'
[Install]
WantedBy=multi-user.target
EOF
cat >/etc/systemd/system/last.service <<EOF
[Unit]
After=each.service
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/bin/true
ExecStop=/bin/sh -c 'systemctl is-active each >>/home/ubuntu/log'
[Install]
WantedBy=multi-user.target
EOF
systemctl enable --now each last.service
"""


@pytest.mark.slow
def test_an_instance_runs_its_user_data_once_and_its_units_at_every_boot_and_keeps_its_disk(aws, client):
    id = aws.reachable(UserData=gzip.compress(UNITS.encode()))
    first_address, port = aws.get(id)["PublicIpAddress"], aws.box.defaults["awsSshPort"]
    host_key = client.run("ssh-keyscan", "-t", "ed25519", "-p", port, first_address).stdout.split()[-1]
    assert host_key in eventually(lambda: "I am up" in (shown := aws.console(id)) and shown)
    assert aws.ssh(id, "nvidia-smi --query-gpu=name --format=csv,noheader").stdout == "NVIDIA A10G\n"
    assert (
        refusal(aws.ec2.modify_instance_attribute, InstanceId=id, UserData={"Value": b"x"}) == "IncorrectInstanceState"
    )

    aws.ssh(id, "sudo poweroff")
    stopped = aws.wait(id, "stopped")
    assert (stopped["StateReason"]["Code"], stopped.get("PublicIpAddress")) == (
        "Client.InstanceInitiatedShutdown",
        None,
    )
    aws.ec2.modify_instance_attribute(InstanceId=id, UserData={"Value": b"#!/bin/sh\necho again >>~/log"})
    aws.scenario(stock=[])
    assert refusal(aws.ec2.start_instances, InstanceIds=[id]) == "InsufficientInstanceCapacity"
    aws.scenario()
    aws.ec2.start_instances(InstanceIds=[id])
    eventually(lambda: "I am up" in aws.console(id) and aws.get(id)["State"]["Name"] == "running")
    assert aws.ssh(id, "cat log").stdout == "first boot\nservice\nactive\nservice\n"
    assert sys.platform != "linux" or aws.get(id)["PublicIpAddress"] != first_address
    assert "HOST KEY" not in aws.console(id)
    assert not Path("/etc/systemd/system/each.service").exists()


@pytest.mark.slow
def test_a_group_decides_whether_ssh_answers_and_a_halt_keeps_billing(aws, client):
    elsewhere = [SSH[0] | {"IpRanges": [{"CidrIp": "192.0.2.0/24"}]}]
    config = {"write_files": [{"path": "/opt/word", "content": "hello"}], "runcmd": ["cp /opt/word /home/ubuntu"]}
    group = aws.group(elsewhere)
    id = aws.reachable(SecurityGroupIds=[group], UserData=f"#cloud-config\n{json.dumps(config)}")
    assert aws.ssh(id, "true").returncode == 255
    aws.ec2.authorize_security_group_ingress(GroupId=group, IpPermissions=SSH)
    assert aws.ssh(id, "cat word").stdout == "hello"
    aws.ssh(id, "sudo halt")
    eventually(lambda: client.machine(id)["sshSince"] is None)
    assert aws.get(id)["State"]["Name"] == "running"


@pytest.mark.slow
@pytest.mark.parametrize("order", [ONE_TIME, {"InstanceInitiatedShutdownBehavior": "terminate"}])
def test_a_power_off_terminates_what_cannot_or_may_not_stop(aws, order):
    id = aws.launch(UserData="#!/bin/sh\nshutdown -h now", **order)["InstanceId"]
    assert aws.wait(id, "terminated")["StateReason"]["Code"] == "Client.InstanceInitiatedShutdown"
    assert aws.left() == {}


@pytest.mark.slow
def test_an_interruption_gives_notice_to_a_token_and_ec2_alone_restarts_the_instance(aws):
    aws.scenario(noticeSeconds=0.5, spotRestartSeconds=0, stock=["*/spot"])
    id = aws.reachable(**PERSISTENT)
    endpoint = aws.ssh(id, "sudo printenv AWS_EC2_METADATA_SERVICE_ENDPOINT").stdout.strip()
    assert endpoint.startswith(aws.box.url)
    action = f"{endpoint}/latest/meta-data/spot/instance-action"
    token = requests.put(f"{endpoint}/latest/api/token", headers={"X-aws-ec2-metadata-token-ttl-seconds": "60"}).text
    headers = {"X-aws-ec2-metadata-token": token}
    assert (requests.get(action).status_code, requests.get(action, headers=headers).status_code) == (401, 404)

    aws.scenario(noticeSeconds=0.5, spotRestartSeconds=0, stock=[])
    with ThreadPoolExecutor() as pool:
        pool.submit(requests.post, f"{aws.box.url}/machines/{id}/preempt")
        assert eventually(lambda: requests.get(action, headers=headers)).json()["action"] == "stop"
    stopped = aws.get(id)
    assert (stopped["State"]["Name"], stopped["StateReason"]["Code"]) == ("stopped", "Server.SpotInstanceShutdown")
    assert refusal(aws.ec2.start_instances, InstanceIds=[id]) == "IncorrectSpotRequestState"
    aws.scenario()
    assert aws.spot_request(aws.wait(id, "running")) == ("active", "fulfilled")


@pytest.mark.slow
def test_a_persistent_request_respawns_unless_cancelled_and_takes_a_stopped_instance_with_it(aws):
    aws.scenario(spotRestartSeconds=0, spotSettleSeconds=60)
    first = aws.running(**PERSISTENT, **tagged("instance", "spot-instances-request", ours="yes"))
    aws.ec2.terminate_instances(InstanceIds=[first["InstanceId"]])
    [second] = eventually(lambda: aws.listed(**{"instance-state-name": "running"}))
    assert second["InstanceId"] != first["InstanceId"]
    assert (second["SpotInstanceRequestId"], second.get("Tags", [])) == (first["SpotInstanceRequestId"], [])

    aws.ec2.stop_instances(InstanceIds=[second["InstanceId"]])
    assert aws.spot_request(aws.wait(second["InstanceId"], "stopped")) == ("disabled", "instance-stopped-by-user")
    assert refusal(aws.ec2.start_instances, InstanceIds=[second["InstanceId"]]) == "IncorrectSpotRequestState"
    [ours] = aws.ec2.describe_spot_instance_requests(Filters=[{"Name": "tag:ours", "Values": ["yes"]}])[
        "SpotInstanceRequests"
    ]
    aws.ec2.cancel_spot_instance_requests(SpotInstanceRequestIds=[ours["SpotInstanceRequestId"]])
    aws.wait(second["InstanceId"], "terminated")
    assert aws.left() == {}

    one_time = aws.running(**ONE_TIME)
    assert one_time["InstanceLifecycle"] == "spot"
    assert refusal(aws.ec2.stop_instances, InstanceIds=[one_time["InstanceId"]]) == "UnsupportedOperation"
