"""What the rules rely on in a group, held against every lane that can rent one."""

from ipaddress import ip_address

import pytest

from gpuladder.core.errors import MachineError, NoComputeAvailableError, SettingsError
from gpuladder.core.ownership import release
from gpuladder.lanes.registry import all_specs
from tests.lanes.test_contract import Renter
from tests.support.fakes import OTHER_TOKEN, TOKEN

SPECS = {name: spec for name, spec in all_specs().items() if spec.most_nodes > 1}
# These start real servers, or moto.
SLOW = ("aws", "slurm", "hosts")
every_lane = pytest.mark.parametrize(
    "spec", [pytest.param(spec, id=name, marks=[pytest.mark.slow] * (name in SLOW)) for name, spec in SPECS.items()]
)


class GroupRenter(Renter):
    def order(self, **settings):
        return super().order(**{"nodes": 2} | settings)


@pytest.fixture
def renter(spec, cloud, request):
    try:
        site = request.getfixturevalue(f"{spec.name}_group_site")
    except pytest.FixtureLookupError:
        site = request.getfixturevalue(f"{spec.name}_site")
    return GroupRenter(spec, site, cloud)


def left_in(cloud):
    """All that the sandbox's clouds hold, of whatever kind."""
    return {kind: found for kind, found in cloud.box.state().items() if kind != "calls" and found}


def identity(group):
    return group.id, [(it.id, it.rank, it.private_ip, it.marker) for it in group.nodes]


def end(renter, group):
    for _ in range(2):
        release(renter.lane, group, TOKEN, renter.site.caller)
        renter.lane.delete_leftovers(TOKEN)
    assert (renter.lane.describe(group), renter.lane.find(TOKEN)) == (None, [])


@every_lane
def test_a_group_is_one_machine_with_ranks_addresses_and_a_whole_price(spec, renter, cloud):
    lane, before, claim = renter.lane, left_in(cloud), renter.rent()
    group = lane.describe(claim.machine)
    assert (group.status, group.is_whole, group.marker.nodes, group.gpu_count) == (
        "running",
        True,
        2,
        claim.rung.gpu_count,
    )
    assert [it.rank for it in group.nodes] == [0, 1]
    assert all(ip_address(it.private_ip).is_private for it in group.nodes)
    assert len({it.id for it in group.nodes}) == 2
    assert group.interconnect
    assert all(it.marker == claim.marker for it in group.nodes)
    assert claim.marker.group == claim.marker.claimed
    found = [[identity(it) for it in lane.find(token)] for token in (TOKEN, None, OTHER_TOKEN)]
    assert found == [[identity(claim.machine)]] * 2 + [[]]

    one, settings = claim.rung.for_nodes(1), renter.order().settings
    assert claim.rung.nodes == 2
    assert lane.quote(claim.rung, settings)[0].price == pytest.approx(2 * lane.quote(one, settings)[0].price)
    assert (group.cost_per_hour or 0) == pytest.approx(sum(it.cost_per_hour or 0 for it in group.nodes))
    assert (claim.machine.cost_per_hour or 0) == pytest.approx(claim.rung.price or 0, rel=0.1)

    if lane.replaces_nodes:
        group = replace_the_worker(renter, claim)

    with pytest.raises(MachineError, match="does not carry this stack's token"):
        release(lane, group, OTHER_TOKEN, renter.site.caller)
    end(renter, group)
    assert left_in(cloud) == before


def replace_the_worker(renter, claim):
    lane, (head, lost) = renter.lane, claim.machine.nodes
    lane.stop(lost)
    marker = claim.marker.model_copy(update={"claimed": claim.marker.claimed + 60})
    (new,) = lane.claim_nodes(claim.rung.for_nodes(1), head.zone, renter.order(), marker, [1], [head])
    (group,) = lane.find(TOKEN)
    group = lane.await_start(group, claim.rung, renter.order())
    assert [it.id for it in group.nodes] == [head.id, new.id]
    assert (group.is_whole, group.has_replacements, group.node(1).zone) == (True, True, head.zone)
    assert group.node(1).private_ip not in (None, head.private_ip)
    return group


@every_lane
def test_with_no_stock_for_a_group_it_lets_the_walk_go_on_and_leaves_nothing(renter, cloud):
    before = left_in(cloud)
    renter.site.sell_out()
    with pytest.raises(NoComputeAvailableError):
        renter.rent()
    assert renter.lane.find(TOKEN) == []
    renter.lane.delete_leftovers(TOKEN)
    assert left_in(cloud) == before


@every_lane
def test_more_nodes_than_it_can_rent_are_refused_before_renting(spec, renter):
    try:
        rungs = renter.order(nodes=spec.most_nodes + 1).request.rungs
    except SettingsError as error:
        rungs, reason = (), str(error)
    else:
        reason = rungs[0].skip
    assert reason
    assert all(rung.skip for rung in rungs)
