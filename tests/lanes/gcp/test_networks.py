from ipaddress import IPv4Address, IPv4Network

from hypothesis import given, settings
from hypothesis import strategies as st

from gpuladder.lanes.gcp.networks import outside

ADDRESSES = st.integers(0, 2**32 - 1)
RANGES = st.builds(lambda address, bits: IPv4Network((address, bits), strict=False), ADDRESSES, st.integers(0, 32))


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.lists(RANGES, min_size=1, max_size=4), ADDRESSES)
def test_an_address_is_denied_exactly_when_it_is_not_allowed(allowed, anywhere):
    denied = list(map(IPv4Network, outside(map(str, allowed))))
    edges = [int(end) + step for net in allowed for end in (net[0], net[-1]) for step in (-1, 0, 1)]
    for address in (IPv4Address(number % 2**32) for number in (anywhere, *edges)):
        assert any(address in net for net in denied) != any(address in net for net in allowed)


def test_ipv6_ranges_let_no_ipv4_address_in_and_the_whole_world_needs_no_denial():
    assert (outside(["2001:db8::/32"]), outside(["0.0.0.0/0"])) == (["0.0.0.0/0"], [])
