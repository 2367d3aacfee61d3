"""How a group reads in `list`, `status` and the ladder."""

from types import SimpleNamespace

from gpuladder import Listing, RunState, RunStatus
from gpuladder.cli import run_views
from gpuladder.cli.views import as_json, as_text
from gpuladder.core.groups import group_of
from gpuladder.core.records import Marker, Rung
from gpuladder.core.tables import offer_row, price_and_most
from gpuladder.machines.listing import row_of
from tests.support.fakes import NOW, machine


def test_a_group_is_one_row_that_counts_the_nodes_which_bill():
    marker = Marker(token="abcdef12", stack="big", owner="ada", claimed=NOW, nodes=3, group=NOW)
    alike = {"marker": marker, "gpu_type": "H100", "gpu_count": 8, "cost_per_hour": 30, "interconnect": "gVNIC"}
    members = [
        machine(f"epm-big-node{rank}", rank=rank, status=status, private_ip=f"10.0.0.{rank}", **alike)
        for rank, status in enumerate(["running", "stopped", "running"])
    ]
    entry = SimpleNamespace(machine=group_of(members), state=None, site=SimpleNamespace(lane="gcp"), gone=False)
    listing = Listing(machines=(row_of(entry, NOW),), burn=None, errors={})
    table, *notes = as_text(listing)
    ((name, _, state, gpus, _, _, price, *_),) = table.rows
    assert (name, state, gpus, price) == ("epm-big*", "running, 2/3 up", "8xH100 on 3 nodes", "60.00")
    assert notes[0] == "epm-big has 3 nodes, joined by gVNIC."
    assert notes[1].endswith(f"reap --delete {entry.machine.id}")
    listed = [(it["rank"], it["state"], it["privateIp"]) for it in as_json(listing)["machines"][0]["members"]]
    assert listed == [(0, "running", "10.0.0.0"), (1, "stopped", "10.0.0.1"), (2, "running", "10.0.0.2")]


def test_a_run_names_the_node_that_failed_first_even_where_that_is_the_head():
    run = RunStatus(name="epm-big", stack="big", state=RunState.FAILED, nodes=4, interconnect="EFA", failed_node=0)
    assert "On 4 nodes, joined by EFA; node 0 failed first." in as_text(run)
    assert run_views.cells(run)[-1] == "4 nodes; node 0 failed first"
    assert "node" not in " ".join(as_text(run.model_copy(update={"nodes": 1, "failed_node": None})))


def test_an_offer_has_the_price_of_the_whole_group():
    rung = Rung(name="a", lane="gcp", gpu_type="H100", gpu_count=8, price=30).for_nodes(4)
    assert offer_row(rung, 1)[1:4:2] == ("8 x H100 on 4 nodes", "$120.00")
    assert price_and_most(120, 3600, rung).startswith("$120.00 an hour for all 4 nodes")
