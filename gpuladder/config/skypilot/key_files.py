"""Finds the files in which people keep private keys and their logins, to any vendor."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_KEPT_THERE = re.compile(
    r"(^|/)(\.(ssh|aws|azure|kube|gnupg|runpod|kaggle|oci|nebius|lambda_cloud|cloudflare|vast_api_key)(/|$)"
    r"|\.config/(gcloud|gh|rclone|vastai)(/|$)|\.docker/config\.json$|huggingface/(stored_)?tokens?$"
    r"|(\.netrc|\.git-credentials|\.pypirc|\.npmrc|\.boto|\.s3cfg|\.env)$|id_(rsa|dsa|ecdsa|ed25519)[^/]*$)"
)
_HARMLESS = re.compile(r"(\.pub|known_hosts)$")
_A_KEY = re.compile(
    rb'-----BEGIN [A-Z ]*PRIVATE KEY|"(private_key|refresh_token|client_secret)" *:|aws_secret_access_key'
)
MOST_KEY_BYTES, _MOST_READ = 48_000, 2000


def keys_in(source: Path) -> Iterator[Path]:
    """By their names, and by the content of the first files."""
    below = (Path(top, name) for top, _, names in os.walk(source) for name in names)
    for number, path in enumerate(below if source.is_dir() else [source]):
        names = (str(path), os.path.realpath(path)) if number < _MOST_READ else (str(path),)
        if any(_KEPT_THERE.search(it) and not _HARMLESS.search(it) for it in names):
            yield path
        elif number < _MOST_READ:
            with suppress(OSError):
                if path.is_file() and path.stat().st_size <= MOST_KEY_BYTES and _A_KEY.search(path.read_bytes()):
                    yield path
