"""Groups on own servers, through the walk and without the engine. Each user of the lab stands for a server."""

import socket
import time
from dataclasses import replace

import pytest

from gpuladder.core.errors import CouldNotAskError, NoComputeAvailableError, SettingsError, TryElsewhereError
from gpuladder.core.ownership import release
from gpuladder.core.walk import Walk
from gpuladder.lanes.cleanup import ASSUME_EMPTY, delete_everything
from gpuladder.lanes.hosts.lane import HostsLane
from gpuladder.lanes.hosts.network import Network
from gpuladder.lanes.hosts.server import Server
from gpuladder.lanes.hosts.spec import SPEC, site_of
from gpuladder.lanes.offers import ladder_for
from gpuladder.lanes.opened import Lanes
from gpuladder.local.caller import caller_here
from gpuladder.local.journal import FileJournal
from gpuladder.local.ledger import ledger_for
from tests.support.fakes import TOKEN, order_for, settings_for
from tests.support.lab import Login
from tests.support.sshd import HOST, wait_until

slow, chaos = pytest.mark.slow, pytest.mark.chaos
CALLER = caller_here()


class Crash(BaseException):
    pass


class Stack:
    """Each method opens the lanes anew, as a command does."""

    def __init__(self, cloud, **config):
        config = {"hosts": "lab, lab-2", "lanes": "hosts", "nodes": 2, "gpuCount": 2, "settleSeconds": 1} | config
        order = cloud.order(**config)
        (site,) = order.request.sites
        self.site = site.model_copy(update={"identity": Lanes(CALLER)(site).verify_account()})
        self.order = replace(order, lease=order.lease.model_copy(update={"sites": (self.site,)}))
        self.journal = FileJournal(self.order.lease)
        self.journal.start()

    @property
    def lane(self):
        return Lanes(CALLER)(self.site)

    def up(self):
        lanes, request = Lanes(CALLER), self.order.request
        order = replace(self.order, request=ladder_for(request, lanes).put_into(request))
        return Walk(order, lanes, CALLER, ledger_for(request, CALLER), self.journal).run()

    def destroy(self):
        delete_everything(self.order.lease, Lanes(CALLER), CALLER)


@pytest.fixture
def stack(cloud, lab):
    (cloud.box.home / ".ssh" / "config").write_text(lab.ssh_config + lab.ada.ssh_config("lab-again"))
    return lambda **config: Stack(cloud, **config)


@pytest.fixture
def third(cloud, lab, stack):
    """One more server, `lab-3`, which the user's known hosts lack."""
    with Login(lab, lab.ada.user, variables={"GPULADDER_CLAIMS": str(lab.root / "claims-3")}) as login:
        login.has_addresses(eth9="127.0.0.3")
        with (cloud.box.home / ".ssh" / "config").open("a") as config:
            config.write(login.ssh_config("lab-3", "UserKnownHostsFile /dev/null"))
        yield login


def places(group):
    return [(it.rank, it.id.partition(".")[2], it.private_ip) for it in group.nodes]


def assert_nothing_left(lab):
    assert (lab.held(), lab.ada.folders(), lab.bob.folders()) == ({}, [], [])
    wait_until(lambda: not (lab.ada.processes() or lab.bob.processes()), lambda: str(lab.ada.processes()))


@slow
def test_each_member_is_a_claim_on_its_own_server_with_its_own_login_workspace_and_cache(lab, stack):
    lab.bob.has_addresses(docker0="127.0.0.9", eth9="127.0.0.2")
    ours = stack(hosts="lab, lab-again, ssh://127.0.0.1:1, lab-2", hostsCache="~/cache", guard="the-guard")
    claim = ours.up()
    assert places(claim.machine) == [(0, "lab", HOST), (1, "lab-2", "127.0.0.2")]
    assert (claim.rung.name, sorted(map(len, lab.held().values()))) == ("hosts_group_h100_80", [2, 2])
    for node, login in zip(claim.nodes, lab.logins, strict=True):
        (folder,), address = login.folders(), ours.lane.address(node.machine, node)
        assert (node.user, node.workspace) == (login.user, f"{folder}/work")
        assert SPEC.cache_folder(node) == f"{login.home}/cache"
        assert login.run(address.inside("printenv HOME")).stdout.split()[-1] == f"{folder}/home"
        assert ("dGhlLWd1YXJk" in (folder / "start").read_text()) == (login is lab.ada)

    assert ours.lane.find(None) == ours.lane.find(TOKEN) == [claim.machine]
    alone = Lanes(CALLER)(site_of("lab-2"))
    assert (alone.find(TOKEN), [SPEC.home_site(it).key for it in alone.find(None)]) == ([], [ours.site.key])
    ours.destroy()
    assert_nothing_left(lab)


def test_fewer_hosts_than_nodes_is_a_skip_with_the_reason():
    (rung,) = order_for({}, hosts="a, b", lanes="hosts", nodes=3).request.rungs
    assert rung.skip == "`nodes` is 3, and `hosts` names only 2"


@pytest.mark.parametrize("address", ["gpu1.lab", "0.0.0.0", "10.0.0.1; reboot"])
def test_a_servers_address_must_be_one_address(address):
    with pytest.raises(SettingsError, match="hostsAddresses"):
        settings_for({}, hosts="a", hostsAddresses={"a": address})


def test_the_servers_chosen_all_reach_each_other_at_one_address_each():
    addresses = {"far": ["10.9.0.1"], "a": ["10.1.0.1", "10.0.0.1"], "b": ["10.1.0.2", "10.0.0.2"], "c": ["10.0.0.3"]}
    reached = {(it, host, addresses[host][-1]) for it in "abc" for host in "abc"}
    reached |= {("a", "b", "10.1.0.2"), ("b", "a", "10.1.0.1"), ("far", "a", "10.0.0.1")}
    network = Network(addresses, reached)
    assert network.choose([], list(addresses), 2) == {"a": "10.1.0.1", "b": "10.1.0.2"}
    assert network.choose([], list(addresses), 3) == {"a": "10.0.0.1", "b": "10.0.0.2", "c": "10.0.0.3"}
    assert network.choose(["c"], ["far", "b"], 1) == {"b": "10.0.0.2"}
    assert network.choose([], list(addresses), 4) is None


@slow
@chaos
def test_servers_that_do_not_reach_each_other_are_not_claimed(lab, stack, monkeypatch):
    lab.bob.has_addresses()
    with pytest.raises(NoComputeAvailableError, match=r"lab-2: no private address.*hostsAddresses"):
        stack().up()
    with pytest.raises(NoComputeAvailableError, match="have the same address"):
        stack(hosts="lab, lab-again").up()

    ours, ask = stack(hostsAddresses={"lab-2": "127.0.0.2"}), Server.ask
    with socket.socket() as closed, monkeypatch.context() as patch:
        closed.bind((HOST, 0))

        def firewalled(server, verb, values, *more):
            if verb == "reach" and values["targets"].startswith(f"{HOST} "):
                values = {"targets": f"{HOST} {closed.getsockname()[1]} {values['targets'].split()[2]}"}
            return ask(server, verb, values, *more)

        patch.setattr(Server, "ask", firewalled)
        with pytest.raises(NoComputeAvailableError, match="lab-2 cannot reach lab at"):
            ours.up()
    assert "claim" not in lab.ada.calls()
    assert_nothing_left(lab)
    assert places(ours.up().machine)[1] == (1, "lab-2", "127.0.0.2")


@slow
@chaos
def test_a_server_without_python_listens_with_perl(lab, stack, third):
    (third.bin / "python3").write_text("#!/bin/sh\nexit 127\n")
    assert places(stack(hosts="lab-2, lab-3").up().machine) == [(0, "lab-2", "127.0.0.2"), (1, "lab-3", "127.0.0.3")]


@slow
def test_cards_for_only_one_node_are_given_back(lab, stack):
    """The lab's two logins share eight cards, so each shows six free and only one can have them."""
    with pytest.raises(NoComputeAvailableError, match="2 of 8 free, 6 claimed"):
        stack(gpuCount=6).up()
    assert lab.ada.calls().count("claim") == lab.bob.calls().count("claim") == 1
    assert_nothing_left(lab)


@slow
@chaos
@pytest.mark.parametrize("then", ["up", "destroy"])
@pytest.mark.parametrize("unclaimed", ["lab", "lab-2"])
def test_a_crash_between_two_claims_leaves_nothing_that_is_not_found(lab, stack, monkeypatch, unclaimed, then):
    ours, claim_as = stack(), HostsLane.claim_as

    def crashing(lane, rung, order, marker, member):
        if member["server"] == unclaimed:
            raise Crash
        return claim_as(lane, rung, order, marker, member)

    with monkeypatch.context() as patch, pytest.raises(Crash):  # noqa: PT012
        patch.setattr(HostsLane, "claim_as", crashing)
        ours.up()
    (left,) = lab.held()
    if then == "up":
        assert ours.up().machine.is_whole
        assert (len(lab.held()), left in lab.held()) == (2, False)
    ours.destroy()
    assert_nothing_left(lab)


@slow
@chaos
def test_a_claim_whose_reply_is_lost_is_found_and_released(lab, stack):
    lab.bob.fault("claim", "lost")
    ours = stack()
    with pytest.raises(NoComputeAvailableError):
        ours.up()
    assert_nothing_left(lab)


@slow
@chaos
def test_a_server_that_is_off_is_not_gone_and_does_not_keep_the_others(lab, stack, monkeypatch):
    ours = stack()
    group = ours.up().machine
    with lab.off(), pytest.raises(CouldNotAskError):
        ours.lane.describe(group)
    with lab.bob.login_down():
        assert ours.lane.describe(group).is_whole
        with pytest.raises(CouldNotAskError, match="was not deleted"):
            release(ours.lane, group, TOKEN, CALLER)
        assert (lab.ada.folders(), len(lab.bob.folders())) == ([], 1)
        with pytest.raises(CouldNotAskError, match="a node may be left on lab-2"):
            ours.destroy()
        with monkeypatch.context() as patch:
            patch.setenv(ASSUME_EMPTY, "hosts:lab-2")
            assert ours.lane.describe(group) is None
    ours.destroy()
    assert_nothing_left(lab)


@slow
@chaos
def test_only_the_computer_that_claimed_knows_that_a_silent_server_holds_nothing(lab, stack):
    ours = stack(hosts="lab, lab-2, ssh://127.0.0.1:1")
    ours.up()
    ours.journal.record_unseen_run()
    with pytest.raises(CouldNotAskError, match=r"may be left on ssh://127\.0\.0\.1:1"):
        ours.destroy()
    assert_nothing_left(lab)


@slow
@chaos
def test_a_node_whose_server_is_off_is_replaced_on_one_that_was_off_at_first(lab, stack, third):
    with third.login_down():
        ours = stack(hosts="lab, lab-2, lab-3")
        claim = ours.up()
    head, _ = claim.machine.nodes
    marker = claim.marker.model_copy(update={"claimed": int(time.time()) + 1})

    def replace_the_worker():
        return ours.lane.claim_nodes(claim.rung.for_nodes(1), head.zone, ours.order, marker, [1], [head])

    with lab.bob.login_down():
        with third.login_down(), pytest.raises(TryElsewhereError, match="0 of the 1 servers"):
            replace_the_worker()
        (new,) = replace_the_worker()
    assert ours.lane.address(new, claim.of_member(new)).host_key == third.host_key
    (group,) = ours.lane.find(TOKEN)
    assert (places(group), len(group.members)) == ([(0, "lab", HOST), (1, "lab-3", "127.0.0.3")], 3)
    ours.destroy()
    assert_nothing_left(lab)
    assert third.folders() == []
