import itertools
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuladder.core.errors import SettingsError
from gpuladder.core.gpu_choice import parse_gpu
from gpuladder.core.gpus import KNOWN_CARDS, cards_typed_as, known_card
from gpuladder.core.policy import Policy
from gpuladder.core.ranking import rank
from gpuladder.core.records import Rung
from tests.support.fakes import settings_for

SEEDED = settings(derandomize=True, max_examples=150, deadline=None)


def offer(card, price, lane="a", count=1, **more):
    known = known_card(card)
    fields = {"name": f"{card}@{price}", "gpu_memory_gb": known.memory_gb, "cuda": "12.8"} | more
    return Rung(lane=lane, gpu_type=known.name, gpu_count=count, price=price, **fields)


def tried(offers, **config):
    return [rung.name for rung in rank(offers, Policy(**config)).rungs if not rung.skip]


def read(text):
    return [([card.typed_as[0] for card in it.cards] or it.least_memory_gb, it.count) for it in parse_gpu(text)]


@pytest.mark.parametrize(
    ("texts", "meaning"),
    [
        (["4090", "rtx-4090", "RTX 4090", "rtx4090", " NVIDIA GeForce RTX 4090\r"], [(["RTX-4090"], None)]),
        (["a100-80gb", "A100_80", "a100 80G", "A100"], [(["A100-SXM", "A100-PCIe"], None)]),
        (["a100-40gb", "A100-40"], [(["A100-40GB"], None)]),
        (["h100:8", "H100 : 8", "8xH100", "8 x h100", "h100-80gb:8"], [(["H100-SXM", "H100-PCIe"], 8)]),
        (["h100-sxm", "NVIDIA H100 80GB HBM3"], [(["H100-SXM"], None)]),
        (["rtx-a6000", "A6000"], [(["A6000"], None)]),
        (["rtx 6000"], [(["RTX-6000"], None)]),
        (["rtx-pro-6000", "RTX PRO 6000"], [(["RTX-PRO-6000"], None)]),
        (["40GB+", "40gb", "40 GB +", "40+", "40G+"], [(40, None)]),
        (["80GB+:4"], [(80, 4)]),
        (["L4,L40S:2", "[l4, l40s:2]", '["L4:2", "L40S:2"]', "l4, l40s:2,"], [(["L4"], 2), (["L40S"], 2)]),
        (["L4:2,L40S"], [(["L4"], 2), (["L40S"], None)]),
    ],
    ids=lambda value: str(value[0]),
)
def test_cards_are_read_as_people_type_them(texts, meaning):
    assert [read(text) for text in texts] == [meaning] * len(texts)


@pytest.mark.parametrize(("value", "same"), [(4090, "4090"), (["L4", 4090], "L4,4090"), ("None", "none")])
def test_what_yaml_makes_of_a_value_means_the_same(value, same):
    assert settings_for(gpu=value).gpu_choices == settings_for(gpu=same).gpu_choices


@pytest.mark.parametrize(
    ("text", "said"),
    [
        *(("H1000", "nearest are H100"), ("4009", "RTX-4090"), ("A100 H100", "commas"), (",", "H100:2")),
        *(("H100:0", "write none"), ("H100:17", "1 to 16"), ("H100:two", "H100:2"), ("none,L4", "by itself")),
        ("x" * 501, "at most 500"),
    ],
)
def test_a_mistake_names_the_fix(text, said):
    with pytest.raises(SettingsError, match=said):
        settings_for(gpu=text)


def test_every_card_is_found_by_its_own_names_and_no_exact_name_means_two():
    for card in KNOWN_CARDS:
        assert (cards_typed_as(card.typed_as[0]), known_card(card.name)) == ((card,), card)


def test_the_count_is_the_choices_then_gpu_counts_then_the_intents():
    configs = [{"gpu": "H100:2", "gpuCount": 8}, {"gpu": "H100", "gpuCount": 8}, {"gpu": "H100"}, {"gpu": "none"}]
    assert [settings_for(intent="ft-7b", **config).gpu_counts for config in configs] == [(2,), (8,), (4,), (0,)]


def test_a_size_alone_takes_no_card_without_bf16_none_on_arm_and_none_too_new_for_the_image():
    offers = [offer(card, 1) for card in ("V100-32GB", "GH200", "B300", "A40")]
    offers += [offer("MI300X", 1, gpu_memory_gb=192), offer("5090", 1, cuda="12.4"), offer("5090", 2)]
    assert tried(offers, gpu="32GB+") == ["A40@1", "5090@2"]
    assert tried(offers, gpu="V100,5090") == ["V100-32GB@1", "5090@1", "5090@2"]


def test_lanes_keep_their_order_unless_the_cheapest_is_asked_for_and_sold_out_offers_are_still_tried():
    offers = [offer("H100", 9), offer("A100", 5), offer("A40", 1, "b", stock="none"), offer("L40", 2, "b")]
    assert tried(offers, gpu="40GB+") == ["A100@5", "H100@9", "L40@2", "A40@1"]
    assert tried(offers, gpu="40GB+", order="cheapest") == ["L40@2", "A100@5", "H100@9", "A40@1"]
    assert tried(offers[:2]) == ["H100@9", "A100@5"]


def test_the_disk_counts_towards_the_price_and_an_unknown_price_is_not_taken():
    offers = [offer("L4", 1, disk_price=0.001), offer("L4", 0.9, disk_price=0.1), offer("L4", None)]
    assert tried(offers, max_price=1) == ["L4@0.9"]
    assert "$1.0010 an hour" in rank(offers, Policy(max_price=1)).rungs[0].skip


def test_the_cheapest_size_that_will_do_stands_for_its_rung():
    sizes = [offer("L4", cpus / 10, name="l4", cpus=cpus) for cpus in (32, 4, 16)]
    assert [rung.cpus for rung in rank(sizes, Policy(cpus=8)).rungs] == [16]


@pytest.mark.parametrize(
    ("config", "blamed", "nearest"),
    [
        ({"gpu": "80GB+", "max_price": 1}, "`maxPrice: 1` excluded the most, 2 of 2", "A100@2"),
        ({"gpu": "200GB+", "max_price": 100}, "`gpu: 200GB+` excluded the most, 4 of 4", "H200@4"),
        ({"gpu": "H200:8"}, "`gpu: H200:8`", "H200@4"),
        ({"cpus": 64, "max_price": 3}, "`cpus: 64` excluded the most, 4 of 4", "A100@2"),
        ({"min_compute_capability": 10}, "`minComputeCapability: 10`", "H200@4"),
    ],
)
def test_where_nothing_matches_the_worst_requirement_and_the_nearest_offer_are_named(config, blamed, nearest):
    offers = [offer("L4", 0.5, cpus=4), offer("L40S", 1, cpus=8), offer("A100", 2, cpus=12), offer("H200", 4, cpus=24)]
    ranking = rank(offers, Policy(**config))
    assert all(rung.skip for rung in ranking.rungs)
    assert blamed in ranking.why_empty
    assert f"The nearest is {nearest}," in ranking.why_empty


OFFERS = st.lists(
    st.builds(
        offer,
        st.sampled_from(["T4", "L4", "A100-40", "A100", "H100-PCIe", "B200"]),
        st.sampled_from([None, 0, 1, 2.5, 9]),
        st.sampled_from("abc"),
        st.sampled_from([1, 1, 1, 2]),
        cpus=st.sampled_from([None, 4, 64]),
        memory_gb=st.sampled_from([None, 16, 256]),
        disk_price=st.sampled_from([0, 0.04]),
        stock=st.sampled_from([None, "none", "high"]),
    ),
    max_size=12,
).map(
    lambda offers: [
        it.model_copy(update={"name": str(n)}) for n, it in enumerate(sorted(offers, key=lambda it: it.lane))
    ]
)
NEEDS = st.builds(
    Policy,
    gpu=st.sampled_from([None, "16GB+", "40GB+", "80GB+:2"]),
    cpus=st.sampled_from([None, None, 8]),
    memory_gb=st.sampled_from([None, None, 64]),
    min_compute_capability=st.sampled_from([None, None, 9]),
    max_price=st.sampled_from([None, 0, 1, 3]),
    order=st.sampled_from(["ladder", "listed", "cheapest"]),
)


def will_do(rung, needs):
    size, _, count = (needs.gpu or "").partition("GB+")
    capability = known_card(rung.gpu_type).capability
    return (
        (not size or (rung.gpu_memory_gb >= int(size) and capability >= 8 and rung.gpu_count == int(count[1:] or 1)))
        and (rung.cpus or 0) >= (needs.cpus or 0)
        and (rung.memory_gb or 0) >= (needs.memory_gb or 0)
        and capability >= (needs.min_compute_capability or 0)
        and (needs.max_price is None or (rung.price is not None and rung.price + rung.disk_price <= needs.max_price))
    )


@SEEDED
@given(OFFERS, NEEDS)
def test_exactly_the_offers_that_meet_every_requirement_are_tried_whatever_their_stock(offers, needs):
    ranking = rank(offers, needs)
    names = sorted(rung.name for rung in ranking.rungs if not rung.skip)
    assert names == sorted(rung.name for rung in offers if will_do(rung, needs))
    assert bool(ranking.why_empty) == bool(offers and not names)


@SEEDED
@given(OFFERS, NEEDS, st.data())
def test_the_order_is_stable_and_no_other_offer_changes_it(offers, needs, data):
    def order(offers):
        return [rung for rung in rank(offers, needs).rungs if not rung.skip]

    ladder = order(offers)
    assert order(ladder) == ladder or needs.order == "cheapest"
    fewer = [rung for rung in offers if data.draw(st.booleans())]
    assert order(fewer) == [rung for rung in ladder if rung in fewer]
    for before, after in itertools.pairwise(ladder):
        together = needs.order == "cheapest" or before.lane == after.lane
        assert together or before.lane < after.lane
        if together and (before.stock == "none") == (after.stock == "none"):
            prices = [math.inf if it.price is None else it.price_with_disk for it in (before, after)]
            by_price = needs.gpu or needs.order == "cheapest"
            assert (by_price and prices[0], int(before.name)) < (by_price and prices[1], int(after.name))
