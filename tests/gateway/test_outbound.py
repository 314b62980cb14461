from ipaddress import ip_network

import pytest

from gateway import outbound
from gateway.address_guard import is_permitted
from tests.support.provider import Provider, replying

PRIVATE = """
    0.0.0.0 10.1.2.3 100.64.0.1 127.0.0.1 127.9.9.9 169.254.169.254 172.16.0.1 192.168.1.1 192.0.0.192
    198.18.0.1 224.0.0.1 240.0.0.1 255.255.255.255 168.63.129.16
    :: ::1 fe80::1 fe80::1%eth0 fc00::1 fd00:ec2::254 fec0::1 ff02::1 2001:db8::1
    ::ffff:127.0.0.1 ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::a00:1 64:ff9b:1::1 2002:7f00:1:: 2001::1
""".split()  # noqa: SIM905


@pytest.mark.parametrize("address", PRIVATE)
def test_no_private_address_is_permitted_by_default(address):
    assert not is_permitted(address, [])


@pytest.mark.parametrize(
    "address", ["8.8.8.8", "172.32.0.1", "2606:4700::1", "::ffff:8.8.8.8", "64:ff9b::808:808"]
)
def test_a_public_address_is_permitted(address):
    assert is_permitted(address, [])


def test_the_operators_networks_permit_exactly_their_addresses():
    networks = [ip_network("10.1.0.0/16"), ip_network("fd00::/64")]
    addresses = ["10.1.0.9", "::ffff:10.1.0.9", "fd00::9", "10.2.0.9", "fd01::9"]
    assert [is_permitted(address, networks) for address in addresses] == [True, True, True, False, False]


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "[::ffff:127.0.0.1]"])
def test_the_guard_acts_on_the_address_that_a_name_resolves_to(host):
    with Provider() as provider:
        url = f"http://{host}:{provider.port}/v1/chat/completions"
        with pytest.raises(outbound.Unreachable, match="COUNTERSIGN_PRIVATE_NETWORKS"):
            outbound.fetch("POST", url)
        assert provider.received == []


def test_fetch_reaches_an_allowed_address_follows_no_redirect_and_caps_the_reply():
    with Provider() as provider:
        provider.will(
            replying(b"", 302, {"Location": provider.url}), replying(bytes(outbound.MAX_FETCHED_BYTES + 1))
        )
        assert outbound.fetch("POST", provider.url, address_allowed=True).status_code == 302
        with pytest.raises(outbound.Unreachable, match="16 MiB"):
            outbound.fetch("POST", provider.url, address_allowed=True)
