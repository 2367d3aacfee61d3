"""Tells from a bucket's address whose it is, which decides what its traffic costs."""

import re
from collections.abc import Mapping
from urllib.parse import parse_qsl, urlsplit

from gpuladder.core.traffic import Bucket


def bucket_at(url: str, options: Mapping[str, str] = {}) -> Bucket:
    """`options` are by obstore's names, and win over those in the address."""
    parts = urlsplit(url)
    given = dict(parse_qsl(parts.query)) | dict(options)
    endpoint = given.get("endpoint", "")
    host = urlsplit(endpoint if "://" in endpoint else f"//{endpoint}").hostname or ""
    if parts.scheme == "file":
        return Bucket(provider="folder")
    if parts.scheme == "gs" or (parts.scheme == "s3" and host.endswith(".googleapis.com")):
        return Bucket(provider="gs")
    if parts.scheme == "s3" and (not host or host.endswith(".amazonaws.com")):
        in_host = re.search(r"[.-]([a-z]{2}(-[a-z]+)+-\d+)\.", host)
        return Bucket(provider="s3", region=in_host[1] if in_host else given.get("region", ""))
    return Bucket()
