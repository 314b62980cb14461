"""Tells, with no look-up, that the address guard would refuse a URL."""

import ipaddress

from django.conf import settings

from gateway.address_guard import is_permitted
from tenants.validators import host_and_port


def is_plainly_refused(url: str) -> bool:
    """True if the URL spells out a private address that the setting does not cover. Allowances aside."""
    host, _ = host_and_port(url)
    addresses = ["127.0.0.1", "::1"] if host == "localhost" else [host]
    try:
        ipaddress.ip_address(addresses[0])
    except ValueError:
        return False
    return not any(is_permitted(address, settings.COUNTERSIGN_PRIVATE_NETWORKS) for address in addresses)
