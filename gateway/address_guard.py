"""Decides which addresses a tenant's URLs may reach."""

from collections.abc import Iterable
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address

_PUBLIC_IPV6 = IPv6Network("2000::/3")
_NAT64 = IPv6Network("64:ff9b::/96")
# Not public, though some Python versions say that they are: protocol assignments, the 6to4 relay, and
# the address at which Azure serves a virtual machine its configuration.
_ALSO_PRIVATE = (IPv4Network("192.0.0.0/24"), IPv4Network("192.88.99.0/24"), IPv4Network("168.63.129.16/32"))


def is_permitted(address: str, networks: Iterable[IPv4Network | IPv6Network]) -> bool:
    """True for a public address, and for one inside the operator's `networks`."""
    ip = _destination(ip_address(address))
    if any(ip in network for network in networks):
        return True
    if isinstance(ip, IPv6Address):
        return ip in _PUBLIC_IPV6 and ip.is_global and ip.teredo is None
    return ip.is_global and not ip.is_multicast and not any(ip in network for network in _ALSO_PRIVATE)


def _destination(ip: IPv4Address | IPv6Address) -> IPv4Address | IPv6Address:
    """An IPv6 address that carries an IPv4 one is judged as that."""
    if isinstance(ip, IPv4Address):
        return ip
    if ip in _NAT64:
        return IPv4Address(int(ip) & 0xFFFF_FFFF)
    return ip.ipv4_mapped or ip.sixtofour or ip
