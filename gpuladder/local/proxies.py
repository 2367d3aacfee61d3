"""Proxies named in the environment: calls to a cloud go through them, and calls to this computer never do."""

import os
from ipaddress import ip_address
from urllib.parse import urlsplit


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def proxy_hint(url: str) -> str:
    """Words for an error, where a proxy may be the cause. Its address is left out, since it may hold a password."""
    names = (f"{urlsplit(url).scheme}_proxy", "all_proxy")
    named = any(value and name.lower() in names for name, value in os.environ.items())
    return "; check the proxy that the environment names" if named and not is_loopback(url) else ""
