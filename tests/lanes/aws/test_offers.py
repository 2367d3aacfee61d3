"""The catalog: prices, zones and quotas."""

import pytest

from gpuladder.core.checks import run_checks
from gpuladder.lanes.aws.spec import SPEC
from sandbox.aws.section import Aws


@pytest.mark.slow
def test_offers_have_each_regions_prices_and_zones_and_a_warm_cache_needs_no_call(aws):
    # Not at the top, since they load moto.
    from sandbox.aws import catalog, prices

    aws.scenario(**(scenario := {"prices": {"g6.xlarge": 0.5}}), pageSize=40)
    settings, truth = {"awsRegions": "us-east-1,eu-central-1", "spot": True, "awsDiskGb": 730}, Aws(**scenario)
    ladder = aws.ladder(**settings)
    assert (ladder.warnings, len(ladder.rungs)) == ((), 4)
    for spot, on_demand in (ladder.rungs[:2], ladder.rungs[2:]):
        region = on_demand.options["region"]
        assert on_demand.price == pytest.approx(prices.on_demand(region, "g6.xlarge", truth), abs=1e-4)
        assert list(on_demand.zones) == catalog.zones_by_type(region)["g6.xlarge"]
        by_zone = [prices.spot(zone, spot.options["instanceType"], truth) for zone in spot.zones]
        assert (by_zone, spot.price) == (sorted(by_zone), pytest.approx(by_zone[-1], abs=1e-4))
    assert ladder.rungs[0].disk_price == 0.085 < ladder.rungs[2].disk_price

    made = len(aws.calls())
    assert (aws.ladder(**settings).rungs, len(aws.calls())) == (ladder.rungs, made)


def test_a_quota_that_is_too_small_skips_the_rung_by_name_and_doctor_says_so(aws):
    aws.scenario(quotas={"us-east-1/L-DB2E81BA": 0, "L-3819A6DF": 4})
    spot, on_demand = aws.ladder(spot=True).rungs
    assert (spot.skip, spot.options["instanceType"]) == (None, "g6.xlarge")
    assert '"Running On-Demand G and VT instances" (L-DB2E81BA) is 0 vCPUs in us-east-1' in on_demand.skip

    request = aws.order().request
    quota, launch = run_checks(SPEC.doctor_checks(request.sites[0], request.rungs, request.settings, aws.caller))
    assert (quota.warning, "L-DB2E81BA" in quota.detail) == (True, True)
    assert (launch.refusal, launch.warning, aws.held()) == (None, False, {})


@pytest.mark.slow
def test_without_the_price_list_the_rest_is_still_read_and_without_ec2_the_table_is_used(aws):
    from sandbox.aws import catalog

    aws.scenario({"operation": "GetProducts", "answer": "denied"}, {"operation": "GetServiceQuota", "answer": "denied"})
    ladder = aws.ladder()
    assert "no permission for GetProducts" in ladder.warnings[0]
    assert (list(ladder.rungs[0].zones), ladder.rungs[0].skip) == (
        catalog.zones_by_type("us-east-1")["g6.xlarge"],
        None,
    )

    aws.scenario({"operation": "*", "answer": "unavailable"})
    ladder = aws.ladder(awsRegions="us-west-2")
    assert ("built-in table" in ladder.warnings[0], ladder.rungs[0].price) == (True, 0.8048)
