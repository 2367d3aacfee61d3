"""Opens obstore's client for a folder, an S3 bucket or a Cloud Storage bucket."""

import json
import os
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any
from urllib.parse import urlsplit

from gpuladder.store.access import StoreAccess
from gpuladder.store.errors import StoreError

AWS_ENDPOINT = "https://s3.{region}.amazonaws.com"
DEFAULT_REGION = "us-east-1"
# From a service account's address to a token of that account, and when the token expires.
TokenSource = Callable[[str], tuple[str, datetime]]
# Cloud Storage takes one write a second to a name. Four pauses of at least this outlast that.
_FIRST_PAUSE = timedelta(milliseconds=300)


def connect(access: StoreAccess, seconds: float, token_of: TokenSource) -> Any:
    """`seconds` limits each request until its answer begins, and then each pause in the answer."""
    from obstore import store

    if access.folder:
        # Opening fails where the folder is not there, as with a share that is not mounted.
        return store.LocalStore(access.folder, automatic_cleanup=True)
    parts, options, limit = urlsplit(access.url), dict(access.options), timedelta(seconds=seconds)
    endpoint = options.pop("endpoint", "")
    if parts.scheme == "s3":
        endpoint = endpoint or aws_endpoint(options.get("region"))
    client: Any = {"timeout": timedelta(days=1), "read_timeout": limit, "allow_http": endpoint.startswith("http:")}
    if (host := urlsplit(endpoint).hostname) in ("127.0.0.1", "::1", "localhost"):
        # obstore has no switch to ignore HTTP_PROXY. Naming a proxy, and exempting this host from it, does that.
        client |= {"proxy_url": endpoint, "proxy_excludes": host}
    common: Any = {"prefix": parts.path.strip("/") or None, "client_options": client}
    common["retry_config"] = {"max_retries": 4, "retry_timeout": limit}
    if parts.scheme == "gs":
        common["retry_config"]["backoff"] = {"init_backoff": _FIRST_PAUSE}
        if account := options.pop("serviceAccount", ""):
            # Once from here, since obstore would bury the cause of a failure.
            token_of(account)
            common["credential_provider"] = lambda: dict(zip(("token", "expires_at"), token_of(account), strict=True))
        config: Any = options | ({"base_url": endpoint} if endpoint else {})
        return store.GCSStore(parts.netloc, config=config, **common)
    # obstore fills in from AWS_* whatever is left out, and those may be another bucket's.
    key: Any = {name: options.get(name) for name in ("access_key_id", "secret_access_key", "token")}
    config = {"region": options.get("region", DEFAULT_REGION), "endpoint": endpoint, "aws_endpoint_url_s3": endpoint}
    # It would send even one delete as a bulk request, which several services lack.
    config["disable_bulk_delete"] = True
    if options.get("skip_signature"):
        config["skip_signature"], key = True, {"access_key_id": "", "secret_access_key": "", "token": None}
    return store.S3Store(parts.netloc, config=config, credential_provider=lambda: key | {"expires_at": None}, **common)


def aws_endpoint(region: str | None) -> str:
    return AWS_ENDPOINT.format(region=region or DEFAULT_REGION)


def token_of_this_vm(account: str) -> tuple[str, datetime]:
    """A VM's metadata server gives tokens for the account that was attached when the VM was made."""
    from http.client import HTTPException
    from urllib import error, request

    host = os.environ.get("GCE_METADATA_HOST") or "metadata.google.internal"
    url = f"http://{host}/computeMetadata/v1/instance/service-accounts/{account}/token"
    without_proxy = request.build_opener(request.ProxyHandler({}))
    try:
        with without_proxy.open(request.Request(url, headers={"Metadata-Flavor": "Google"}), timeout=10) as reply:
            given = json.load(reply)
        return given["access_token"], datetime.now(UTC) + timedelta(seconds=given["expires_in"])
    except (OSError, HTTPException, ValueError, LookupError) as failure:
        if isinstance(failure, error.HTTPError) and failure.code == 404:
            raise StoreError(
                f"this machine was not rented with the service account {account}. Only a GCP VM that was rented while "
                "`results` named that account has it",
                denied=True,
            ) from None
        raise StoreError(f"GCP's metadata server gave this machine no token for {account} ({failure})") from None
