"""What `nodes` and `cluster` change before anything is rented: refusals, keys, and which machine may take a run."""

import pytest

from gpuladder.api.wanted import job_from
from gpuladder.core.errors import SettingsError
from gpuladder.core.groups import group_of
from gpuladder.core.node_choice import why_no_group_is_sold
from gpuladder.core.records import Presence, Rung
from gpuladder.local.caller import caller_here
from gpuladder.local.known_machines import KnownMachine
from gpuladder.local.shortcuts import Shortcut
from gpuladder.machines.fit import disk_sizes, kept_machine_fits, setting_digests, why_it_does_not_fit
from gpuladder.machines.quick import sync_by
from gpuladder.runs.context import new_context
from gpuladder.runs.identity import made_of
from gpuladder.runs.make.planning import plan_sweep
from tests.api.test_keys_of_jobs import changed, planned
from tests.support.fakes import NOW, claim_for, settings_for


@pytest.mark.parametrize("typed", ["2", " 2 ", "02", "+2", "2.0", 2])
def test_a_count_reads_as_it_was_meant(desk, typed):
    settings = desk.run(nodes=typed, cluster=" Ray ")
    assert (settings.nodes, settings.job.cluster) == (2, "ray")


@pytest.mark.parametrize(
    ("wanted", "words"),
    [
        ({"nodes": 0}, "`nodes` is '0'.* 1"),
        ({"nodes": "-2"}, "`nodes` is '-2'.* 1"),
        ({"nodes": "two"}, "`nodes` is 'two'"),
        ({"nodes": "1.5"}, "`nodes` is '1.5'"),
        ({"nodes": True}, "`nodes` is 'True'"),
        ({"nodes": "257"}, "`nodes` is '257'.* 256"),
        ({"settings": {"nodes": "0"}}, "`nodes` is '0'"),
        ({"nodes": 2, "settings": {"nodes": "3"}}, "given twice"),
        ({"cluster": "slurm"}, "`cluster` is 'slurm'.*'ray'"),
        ({"nodes": 2, "linger": "10m"}, "--linger.*`nodes` is 2.*--keep"),
    ],
)
def test_what_cannot_be_had_is_refused_by_its_name(desk, wanted, words):
    with pytest.raises(SettingsError, match=words):
        desk.run(**wanted)


def test_a_projects_linger_gives_way_to_the_flag_that_the_refusal_names(desk):
    desk.put_project(desk.project.folder, **{"gpuladder:linger": "10m"})
    with pytest.raises(SettingsError, match="--linger 0"):
        desk.run(nodes=2)
    assert desk.run(nodes=2, linger="0").nodes == 2


def test_where_no_lane_sells_the_group_each_gives_its_reason():
    rungs = [Rung(name=name, lane=lane, skip=why) for name, lane, why in ("agx", "bgx", "cgy", "drz")]
    assert why_no_group_is_sold(rungs, 9).splitlines()[1:] == ["  g: x; y", "  r: z"]
    assert why_no_group_is_sold([*rungs, Rung(name="e", lane="r")], 9) == why_no_group_is_sold(rungs, 1) == ""


@pytest.mark.parametrize(
    ("defaults", "reason"),
    [("nodes: 1, replaceMinutes: 9", ""), ("nodes: 2", "`nodes` changed"), ("cluster: ray", "`cluster` changed")],
)
def test_nodes_and_cluster_count_in_a_key_and_nothing_else_of_groups_does(desk, defaults, reason):
    (desk.code / "gpuladder.yaml").write_text("jobs: {a: {run: x}}\n")
    before = planned(desk)["a"]
    desk.sh(f"echo 'defaults: {{{defaults}}}' >>gpuladder.yaml")
    assert changed(desk, before, planned(desk)["a"]) == reason


def test_a_run_on_one_machine_is_made_of_what_it_was_before_there_were_groups(desk):
    def names(**wanted):
        job = job_from("a", "x", desk.code, wanted)
        (swept,) = plan_sweep(new_context(desk.project, caller_here()), job, {"A": ["1"]}, None, None, False).jobs
        return {*made_of(desk.run(**wanted), desk.project.folder, "id", ())}, {*swept.parts}

    ours = {"`nodes`", "`cluster`", "`replaceMinutes`"}
    assert [it & ours for it in names(nodes=1, settings={"replaceMinutes": 9})] == [set(), set()]
    assert [it & ours for it in names(nodes=2, cluster="ray")] == [{"`nodes`", "`cluster`"}] * 2


@pytest.mark.parametrize(
    ("job", "words"),
    [
        ("nodes: 0", "line 3: `nodes`"),
        ("num_nodes: 2", "line 3.*Did you mean 'nodes'"),
        ("perMachine: 2\n  nodes: 2", "line 3: `perMachine`.*`nodes: 2`"),
        ("linger: 1m\n  nodes: 2", "line 1.*`linger`"),
    ],
)
def test_a_job_files_faults_are_named_with_their_line(desk, job, words):
    (desk.code / "gpuladder.yaml").write_text(f"jobs: {{a: {{\n  run: x,\n  {job.replace(chr(10), ',')}}}}}")
    with pytest.raises(SettingsError, match=words):
        planned(desk)


def noted(claim):
    digests = setting_digests(settings := settings_for())
    assert not digests.keys() & {"nodes", "cluster", "replaceMinutes"}
    known = {"project": "p", "owner": "ada", "presence": Presence(machine=claim.machine), "is_kept": False}
    return KnownMachine(
        claim=claim, expires=claim.marker.expires, setting_digests=digests, sizes_gb=disk_sizes(settings), **known
    )


def test_only_a_run_on_one_machine_is_handed_over_and_only_to_one_machine():
    one = claim_for("gcp")
    marker = one.marker.model_copy(update={"nodes": 2, "group": 1})
    members = [one.machine.model_copy(update={"id": str(rank), "rank": rank, "marker": marker}) for rank in (0, 1)]
    group = one.model_copy(update={"machine": group_of(members), "marker": marker, "rung": one.rung.for_nodes(2)})

    def fits(claim, **config):
        machine, settings = noted(claim), settings_for(**config)
        assert kept_machine_fits(machine, settings, NOW) == (not why_it_does_not_fit(machine, settings, NOW))
        return kept_machine_fits(machine, settings, NOW)

    assert fits(one, replaceMinutes=1, cluster="ray")
    assert not any(fits(claim, nodes=nodes) for claim in (group, group.nodes[0]) for nodes in (1, 2))
    assert not fits(one, nodes=2)


def test_a_note_from_before_a_setting_existed_fits_until_that_is_set():
    machine = noted(claim_for("gcp"))
    del machine.setting_digests["idleMinutes"]
    assert kept_machine_fits(machine, settings_for(), NOW)
    assert "`idleMinutes`" in why_it_does_not_fit(machine, settings_for(idleMinutes=5), NOW)


def test_the_quick_sync_leaves_a_group_to_the_one_that_reaches_every_node(desk):
    way = ["sh", "-c", f"touch {desk.root}/tried; exit 255"]
    assert sync_by(Shortcut(way, "a", 0, nodes=2), desk.code, force=False) is None
    assert not (desk.root / "tried").exists()
    sync_by(Shortcut(way, "a", 0), desk.code, force=False)
    assert (desk.root / "tried").exists()
