"""The rules of a make: members, keys, packing and the budget."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuladder.core import packing
from gpuladder.core.budget import paid_time, seconds_bought
from gpuladder.core.errors import SettingsError
from gpuladder.core.job import Job
from gpuladder.core.job_graph import JobSpec, count_members, members_of, with_their_needs
from gpuladder.core.job_keys import SameOutputError, key_of, passed_on, upstream_of
from gpuladder.core.pinned_inputs import ListedFile
from gpuladder.core.policy import Policy
from gpuladder.core.run_record import SavedFile

H100 = packing.MachineFacts(id="a", name="a", stack="a", gpus=1, price=3.6, claimed=0, boot_seconds=100)


def test_a_sweep_has_every_combination():
    members = list(members_of({"A": ["1", "2"], "B": ["x", "y/z"]}))
    assert [it.name for it in members] == ["A=1,B=x", "A=1,B=y%2Fz", "A=2,B=x", "A=2,B=y%2Fz"]
    assert (members[1].number, members[1].env) == (2, {"A": "1", "B": "y/z"})


@pytest.mark.parametrize("each", [{"A": []}, {"A": "xy"}, {"A B": ["1"]}, dict.fromkeys("ABC", ["1"] * 22)])
def test_a_sweep_that_cannot_be_is_refused(each):
    with pytest.raises(ValueError, match=r"values|variable|limit"):
        count_members(each)


@pytest.mark.parametrize("values", [["1", "2", "2"], ["", ""]])
def test_a_value_that_is_given_twice_is_refused_since_two_members_would_share_a_folder(values):
    with pytest.raises(ValueError, match=f"SEED has {values[-1]!r} twice"):
        count_members({"SEED": values})


def test_an_empty_name_as_from_an_unset_variable_is_no_job():
    with pytest.raises(SettingsError, match="has no job ''"):
        with_their_needs([JobSpec("train", Job(name="train", run="true"))], [""], "gpuladder.yaml")


@given(st.lists(st.text("aAß/.,=%~ $\n", max_size=4) | st.text(max_size=200), min_size=1, max_size=6, unique=True))
def test_members_folders_differ_on_any_disk_and_mean_nothing_to_a_shell(values):
    names = [it.name for it in members_of({"A": values, "B": values[:2]})]
    assert len({name.casefold() for name in names}) == len(names)
    assert all(re.fullmatch(r"A=[\w.+@%,=~-]*", name) and len(name.encode()) <= 120 for name in names)


def test_a_key_is_a_stored_format():
    assert key_of({"the code": "a", "the command": "b"}) == key_of({"the command": "b", "the code": "a"})
    assert key_of({"the code": "a"}) == "eb0cb5003d9f6d5b1aa91867bdfd7580d71e6ec9"


def test_a_members_outputs_are_passed_on_below_its_name():
    files = [SavedFile("exp/out/a", 1, "0" * 64)]
    assert [it.name for it in passed_on(files, "exp", "train", "LR=1")] == ["exp/train/LR=1/out/a"]
    assert [it.name for it in passed_on(files, "exp", "train", "")] == ["exp/out/a"]


def test_two_needs_may_give_one_file_only_with_one_content():
    one, other = ListedFile("a", 1, "0" * 64), ListedFile("a", 1, "1" * 64)
    assert upstream_of({"x": [one], "y": [one]})[1] == [one]
    with pytest.raises(SameOutputError, match="x and y"):
        upstream_of({"x": [one], "y": [other]})


@pytest.mark.parametrize(("backlog", "slots", "rents"), [(0, 0, True), (99, 1, False), (101, 1, True), (199, 2, False)])
def test_no_machine_is_rented_that_would_boot_after_the_queue_is_empty(backlog, slots, rents):
    assert packing.is_worth_renting(backlog, slots, 100) == rents


@pytest.mark.parametrize(
    ("expected", "is_needed_later", "seconds"),
    [(None, True, None), (2, False, 60), (30, False, None), (30, True, 120), (121, True, None)],
)
def test_a_cpu_job_borrows_a_gpu_only_where_that_is_cheaper_and_short(expected, is_needed_later, seconds):
    assert packing.seconds_to_borrow(H100, expected, None, is_needed_later) == seconds


@given(st.floats(0.01, 1e4), st.lists(st.integers(0, 8), min_size=1, max_size=10))
def test_allowances_never_add_up_to_more_than_the_budget(budget, wanted):
    free = budget
    for number, gpus in enumerate(wanted):
        free -= (share := packing.allowance(free, gpus, wanted[number:]))
        assert share > 0
    assert free == pytest.approx(0, abs=1e-9)


@given(st.floats(0.01, 1e4), st.floats(0.01, 90), st.sampled_from([None, "true"]))
def test_work_saving_and_the_guard_all_fit_in_what_a_budget_buys(dollars, price, guard):
    paid, whole = paid_time(dollars, price, Policy(guard=guard)), seconds_bought(dollars, price)
    assert whole * 0.39 < paid.work < paid.cutoff < whole
