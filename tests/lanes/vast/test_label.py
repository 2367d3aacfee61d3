"""The label carries the marker, whatever the names in it."""

import re

from hypothesis import given, settings
from hypothesis import strategies as st

from gpuladder.core.records import Marker
from gpuladder.lanes.vast.label import MAX_LENGTH, Label

NOW = 1_800_000_000
MARKER = Marker(token="a" * 32, stack="issue-156", owner="root", rung="vast_l4", claimed=NOW, expires=NOW + 9)
STORED = f"epm-issue-156 gpuladder1,{'a' * 32},*4,,root,vast_l4,tro8w0,tro8w9,,,2s;1800000005,up,0,0"
text = st.text('ab0 ,;*%"\\/\n\té张_', max_size=12)


def test_what_was_stored_opens():
    assert Label.read(STORED) == Label("epm-issue-156", MARKER, NOW + 5, "up", offer=100)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(text.filter(bool), text, text, st.none() | st.just(NOW - 5))
def test_any_names_come_back_and_need_no_escape_in_the_watchdogs_json(name, stack, owner, since):
    marker = MARKER.model_copy(update={"stack": stack, "owner": owner, "component": owner[:2] or None, "since": since})
    if label := Label.new(name, marker):
        assert Label.read(label.text) == label
        assert re.fullmatch(r"[\w.~@%*, -]+;[\w,]+", label.text, re.ASCII)


def test_the_longest_stack_fits_and_a_longer_owner_drops_the_rung_before_it_is_refused():
    longest = {"stack": "s" * 50, "rung": "vast_bid_rtx_pro_6000_x16_20", "since": NOW, "cutoff": NOW}

    def label(owner):
        return Label.new("epm-" + "s" * 50, MARKER.model_copy(update=longest | {"owner": "o" * owner}))

    fullest = Label(label(40).name, label(40).marker, NOW, "asked", NOW, NOW, 36**7 - 1)
    assert (fullest.marker.rung, len(fullest.text) <= MAX_LENGTH) == (longest["rung"], True)
    assert (label(70).marker.rung, label(100)) == ("", None)


def test_other_peoples_labels_are_no_markers():
    assert [Label.read(it) for it in ("", "epm-issue-156", "x gpuladder1,", STORED.replace("tro8w0", "_"))] == [
        None
    ] * 4
