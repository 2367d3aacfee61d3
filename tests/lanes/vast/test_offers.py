"""Which hosts are offered, in what order, and with how many searches."""

import time

import pytest

from gpuladder.core.errors import CredentialsError, NoComputeAvailableError, SettingsError
from gpuladder.lanes.ladder import sites_of
from gpuladder.lanes.vast.cards import card_of
from gpuladder.lanes.vast.key import find_key
from tests.support.fakes import settings_for
from tests.support.vast import host


def hosts_of(rungs):
    return [int(rung.options["host"]) for rung in rungs]


def test_a_key_alone_does_not_turn_the_lane_on():
    environ = {"VAST_API_KEY": "k", "RUNPOD_API_KEY": "k"}
    lanes = lambda **config: [site.lane for site in sites_of(settings_for({}, **config), environ)]  # noqa: E731
    assert (lanes(), lanes(useVast=True), lanes(lanes="vast")) == (["runpod"], ["vast", "runpod"], ["vast"])


def test_turned_on_without_a_key_it_says_so(vast, monkeypatch):
    monkeypatch.delenv("VAST_API_KEY")
    with pytest.raises(CredentialsError, match=r"no Vast\.ai key"):
        vast.lane(useVast=True).verify_account()


def test_the_key_is_found_where_its_own_command_looks_and_as_people_paste_it(tmp_path):
    (tmp_path / ".config" / "vastai").mkdir(parents=True)
    environ = {"HOME": str(tmp_path)}
    assert find_key(environ) is None
    for name in (".vast_api_key", ".config/vastai/vast_api_key", ".config/vastai/vast_tfa_key"):
        (tmp_path / name).write_text(f'\ufeff"key{name}"\r\n', "utf-8")
        assert find_key(environ).text == f"key{name}"
    assert find_key(environ | {"VAST_API_KEY": " given\n"}).text == "given"


def test_each_filter_keeps_out_a_cheaper_host_until_its_setting_is_eased(vast):
    flaws = [
        ({"verified": False}, {"vastVerifiedOnly": False}),
        ({"reliability": 0.9}, {"vastMinReliability": 0.8}),
        ({"cuda": 12.4}, {"vastMinCuda": 12.4}),
        ({"inetDown": 50}, {"vastMinDownloadMbps": 0}),
        ({"inetUp": 50}, {"vastMinUploadMbps": 10}),
        ({"diskGb": 60}, {"vastDiskGb": 50}),
        ({"endsInSeconds": 5 * 86400}, {"maxTtlDays": 4}),
    ]
    flawed = [host(number, 1, **flaw) for number, (flaw, _) in enumerate(flaws, 10)]
    vast.scenario(hosts=[host(1), host(2, 1, directPorts=0), *flawed])
    assert hosts_of(vast.rungs()) == [1]
    for number, (_, eased) in enumerate(flaws, 10):
        assert hosts_of(vast.rungs(**eased)) == [number, 1]


def test_places_and_data_centres_can_be_required(vast):
    vast.scenario(hosts=[host(1, 1, datacenter=False, geolocation="London, GB"), host(2, geolocation="Sweden, SE")])
    assert (hosts_of(vast.rungs(vastCountries="uk, us")), hosts_of(vast.rungs(vastDataCentersOnly=True))) == ([1], [2])
    with pytest.raises(SettingsError, match="two-letter"):
        vast.order(vastCountries="Sweden")


def test_storage_and_traffic_count_in_the_order(vast):
    vast.scenario(hosts=[host(1), host(2, 1.9, storageCost=3), host(3, 1.95, inetDownCost=0.03), host(4, 1.99)])
    rungs = vast.rungs(hours=1, spot=False)
    assert hosts_of(rungs) == [4, 1, 3, 2]
    assert rungs[-1].disk_price == pytest.approx(3 * 100 / 720, rel=0.02)
    assert rungs[2].price_per_gib_in == pytest.approx(0.03 * 1.0737, rel=0.001)


def test_a_long_list_is_cut_but_keeps_each_card_and_the_cheapest_traffic(vast):
    vast.scenario(hosts=[host(100, copies=30), host(1, 3, inetDownCost=0), host(2, 4, gpuName="H200")])
    found = hosts_of(vast.rungs(gpu="H100,H200"))
    assert (len(found), found[-2:]) == (22, [1, 2])


def test_cards_by_size_by_intent_by_vasts_own_name_and_none(vast):
    assert all(rung.gpu_memory_gb >= 80 and rung.gpu_count == 2 for rung in vast.rungs(gpu="80GB+:2"))
    assert {rung.gpu_type for rung in vast.rungs(gpu="80GB+:2")} >= {"A100", "H100", "H200"}
    by_intent = list(dict.fromkeys(rung.gpu_type for rung in vast.rungs(gpu=None, intent="eval")))
    assert (by_intent[0], by_intent[-1]) == ("L4", "H100")
    for typed in ("RTX_4090", "4090"):
        assert {rung.gpu_type for rung in vast.rungs(gpu=None, gpuType=typed)} == {"NVIDIA GeForce RTX 4090"}
    assert [rung.skip for rung in vast.priced(gpu="none").request.rungs] == ["Vast.ai rents no machine without a GPU"]


def test_one_name_for_two_cards_is_told_apart_by_memory():
    cards = [card_of("A100 SXM4", 40960), card_of("A100 SXM4", 81920), card_of("RTX 3060", 12288)]
    assert [(card.name, card.memory_gb) for card in cards] == [("A100-40", 40), ("A100", 80), ("RTX 3060", 12)]


def test_a_bid_is_a_little_over_the_lowest_and_is_left_out_where_it_saves_nothing(vast):
    vast.scenario(hosts=[host(1, minBid=1), host(2, minBid=1.9)])
    assert [(rung.name, rung.price) for rung in vast.rungs(spot=True)] == [
        ("vast_bid_h100_80", 1.1),
        ("vast_h100_80", 2),
        ("vast_h100_80_2", 2),
    ]


def test_one_search_for_each_kind_and_none_from_a_warm_cache(vast):
    first = vast.rungs(gpu="24GB+", spot=True)
    assert vast.rungs(gpu="24GB+", spot=True) == first
    assert [call["operation"] for call in vast.calls()] == ["search"] * 2
    vast.rungs(refresh=True, gpu="24GB+", spot=True)
    assert len(vast.calls()) == 4


def test_the_search_quota_has_its_own_message_and_an_earlier_search_still_rents(vast):
    vast.rungs()
    vast.scenario(searchQuota=0)
    assert "until midnight UTC" in vast.lane().offers(vast.order().settings, refresh=True).note
    assert len(vast.calls("search")) == 2
    with pytest.raises(NoComputeAvailableError, match=r"search-quota.*midnight"):
        vast.walk(gpu="H200")
    assert vast.create().id == vast.machine()["id"]


def test_a_card_that_cheaper_ones_crowd_out_of_the_search_is_not_sold_out_and_can_be_rented(vast):
    vast.scenario(hosts=[host(100, 0.5, gpuName="A100 SXM4", copies=70), host(1)])
    order = vast.priced(gpu="A100,H100-SXM")
    (rung,) = (it for it in order.request.rungs if it.gpu_type == "H100")
    assert (rung.stock, len(vast.calls())) == (None, 1)
    assert vast.lane().claim(rung, "", order, order.marker(rung, time.time())).options["host"] == "1"
