"""An input at s3:// or gs://. Each of its files is pinned by its ETag."""

import os
import secrets
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from gpuladder.config.store_key import GOOGLE_KEY, STORE_CREDENTIALS, store_options
from gpuladder.core.errors import CredentialsError
from gpuladder.core.input_settings import BucketAddress, bucket_address
from gpuladder.core.pinned_inputs import InputSource, ListedFile, Protocol
from gpuladder.runs.inputs.found import Found, Keys, as_ours, id_of_a_version
from gpuladder.store.access import StoreAccess
from gpuladder.store.bucket_region import in_its_region
from gpuladder.store.errors import StoreError
from gpuladder.store.objects import Store
from gpuladder.store.opening import impersonated_token
from gpuladder.store.sources import BucketReader

_WHERE_KEYS_GO = {
    "s3": "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY in the .env, or pass them with --secret",
    "gs": f"a service account's key in {GOOGLE_KEY}",
}


def find_in_bucket(typed: str, keys: Keys, earlier: InputSource | None = None) -> Found:
    """With the first key that may read it. `earlier` has the one that the run's first attempt was given."""
    refusal = None
    for source in (*filter(None, [earlier]), *_ways_in(bucket_address(typed), keys)):
        try:
            if keys.is_for_a_mount:
                return Found(_files_of_a_mount(source), source)
            files = _files_of(source)
            source = _without_its_key(source) if keys.is_last_resort else source
            return Found(files, source, "" if files[0].name else files[0].version)
        except StoreError as error:
            if not error.denied and not refusal:
                raise as_ours(error) from None
            refusal = refusal or error
    assert refusal is not None
    raise as_ours(
        refusal,
        f"Put {_WHERE_KEYS_GO[typed[:2]]}. The key goes to the machine, so those of your shell are never used.",
    )


def _ways_in(address: BucketAddress, keys: Keys) -> Iterator[InputSource]:
    """The .env's key, the one to `results`, and none."""
    url = address.url + "".join(f"?{name}={value}" for name, value in address.options.items() if name == "region")
    without_ours = {name: value for name, value in keys.variables.items() if name not in STORE_CREDENTIALS}
    found: list[dict[str, str]] = []
    for variables, environ in ((without_ours, {}), (keys.variables, os.environ)):
        with suppress(CredentialsError):
            found.append(store_options(address.url, variables, environ, keys.project))
    results = keys.results.options if keys.results and keys.results.url[:2] == url[:2] else {}
    if keys.results and f"{keys.results.url}/".startswith(f"{address.url}/"):
        found.insert(0, results)
    elif "serviceAccount" in results:
        found.append(results)
    places = (("endpoint", "AWS_ENDPOINT_URL"), ("endpoint", "AWS_ENDPOINT_URL_S3"), ("region", "AWS_REGION"))
    place = {name: value for name, it in places if url[:2] == "s3" and (value := keys.variables.get(it, "").strip())}
    seen = []
    for options in (*found, place | {"skip_signature": "true"}):
        options = options | address.options
        if "endpoint" in options:
            given = options["endpoint"].rstrip("/")
            options["endpoint"] = given if "://" in given else f"https://{given}"
        if options not in seen:
            seen.append(options)
            access = in_its_region(StoreAccess(address.url, options), url)
            yield InputSource(Protocol.BUCKET, address.url, address.key, access.options)


def _without_its_key(source: InputSource) -> InputSource:
    """As it is, unless anybody may read it."""
    place = {name: value for name, value in source.options.items() if name in ("endpoint", "region")}
    with suppress(StoreError):
        _files_of(public := replace(source, options=place | {"skip_signature": "true"}))
        return public
    return source


def _files_of_a_mount(source: InputSource) -> list[ListedFile]:
    store = Store(StoreAccess(source.url, source.options), source.prefix, keeps_names=True, token_of=impersonated_token)
    is_empty = not store.children()
    store.put(probe := f".gpuladder-check-{secrets.token_hex(8)}", b"")
    if not store.discard(probe):
        raise StoreError("its key may not delete a file, as a mount can", denied=True)
    return [] if is_empty else _files_of(source)


def _files_of(source: InputSource) -> list[ListedFile]:
    reader, place = (
        BucketReader(source, impersonated_token),
        (source.options.get("endpoint"), source.url, source.prefix),
    )
    listed = sorted(reader.list())
    if not listed:
        raise StoreError("NoSuchBucket, or it is empty")
    folders = {name.rpartition("/")[0] for name, _, _ in listed}
    folders |= {folder.rsplit("/", up)[0] for folder in folders for up in range(folder.count("/") + 1)}
    # A console makes a folder by writing an empty file of its name.
    files = [
        ListedFile(name, size, id_of_a_version(place, name, size, version), version=version)
        for name, size, version in listed
        if size or not name or name not in folders
    ]
    # To list is a right of its own.
    if first := next((file for file in files if file.size), None):
        for _ in reader.read(first, 0, 1):
            pass
    return files
