"""An input at hf://. It is pinned by its commit, and each of its files by the hash that the hub has for it."""

import os
from collections.abc import Iterator

from huggingface_hub import HfApi, constants, errors, get_token, hf_hub_url
from huggingface_hub.hf_api import RepoFile
from tenacity import retry, retry_if_not_exception_type, stop_after_attempt, stop_after_delay, wait_exponential

from gpuladder.core.errors import CouldNotAskError, CredentialsError, GpuladderError, SettingsError
from gpuladder.core.input_settings import HubAddress, hub_address
from gpuladder.core.pinned_inputs import InputSource, ListedFile, Protocol
from gpuladder.core.reporter import Reporter
from gpuladder.local.proxies import proxy_hint
from gpuladder.runs.inputs.found import Found, Keys

_SECONDS = 30


def find_on_the_hub(typed: str, keys: Keys, reporter: Reporter, earlier: InputSource | None, commit: str) -> Found:
    """A token that merely lies on this computer goes to the machine only where the input cannot be had without."""
    # Its telemetry asks the public hub, even where a mirror has been named.
    constants.HF_HUB_DISABLE_TELEMETRY = True
    address = hub_address(typed)
    address = address._replace(revision=commit) if commit else address
    endpoint = keys.variables.get("HF_ENDPOINT") or os.environ.get("HF_ENDPOINT") or constants.ENDPOINT
    chosen, refusal = keys.variables.get("HF_TOKEN", "").strip(), None
    tokens = (earlier.options.get("token", "") if earlier else chosen, chosen, "", get_token() or "")
    for token in dict.fromkeys(("",) * keys.is_last_resort + tokens):
        try:
            found = _find(address, endpoint.strip().rstrip("/"), token)
        except errors.HfHubHTTPError as error:
            if error.response.status_code not in (401, 403) and not isinstance(error, errors.RepositoryNotFoundError):
                raise _not_there(error, address) from None
            refusal = error if token or refusal is None else refusal
        except GpuladderError:
            raise
        except Exception as error:  # noqa: BLE001 (its HTTP library's errors have no common base that it exports)
            raise CouldNotAskError(
                f"cannot be read: the hub did not answer ({type(error).__name__}{proxy_hint(endpoint)})."
            ) from None
        else:
            if token and token not in tokens[:2]:
                reporter.say(
                    f"{address.repository} is gated or private, so your Hugging Face token goes to the machine."
                )
            return found
    raise _refused(refusal, f"{endpoint}/{'datasets/' * address.is_dataset}{address.repository}", any(tokens))


# The hub's library repeats none of these calls when a connection fails.
@retry(
    retry=retry_if_not_exception_type((errors.HfHubHTTPError, GpuladderError)),
    stop=stop_after_attempt(3) | stop_after_delay(_SECONDS),
    wait=wait_exponential(0.5),
    reraise=True,
)
def _find(address: HubAddress, endpoint: str, token: str) -> Found:
    api, kind = HfApi(endpoint=endpoint, token=token or False), "dataset" if address.is_dataset else "model"
    commit = api.repo_info(address.repository, revision=address.revision, repo_type=kind, timeout=_SECONDS).sha or ""
    if not (files := sorted(_files_of(api, address, kind, commit))):
        raise SettingsError(f"cannot be read: {address.repository} has nothing at {address.path!r}.")
    largest = "/".join(filter(None, [address.path, max(files, key=lambda file: file.size).name]))
    url = hf_hub_url(address.repository, "-", repo_type=kind, revision=commit, endpoint=endpoint).removesuffix("/-")
    # A gated repository lists its files to anybody.
    one = hf_hub_url(address.repository, largest, repo_type=kind, revision=commit, endpoint=endpoint)
    api.get_hf_file_metadata(url=one, timeout=_SECONDS)
    return Found(files, InputSource(Protocol.HUB, url, address.path, {"token": token} if token else {}), commit)


def _files_of(api: HfApi, address: HubAddress, kind: str, commit: str) -> Iterator[ListedFile]:
    # The path may be a file's, which only the folder above it lists.
    above = address.path.rpartition("/")[0] or None
    listed = api.list_repo_tree(address.repository, above, recursive=not address.path, revision=commit, repo_type=kind)
    if address.path:
        listed = [it for it in listed if it.path == address.path]
        if listed and not isinstance(listed[0], RepoFile):
            listed = api.list_repo_tree(
                address.repository, address.path, recursive=True, revision=commit, repo_type=kind
            )
    for it in listed:
        if isinstance(it, RepoFile):
            name = it.path.removeprefix(address.path).removeprefix("/")
            yield ListedFile(name, it.size, it.lfs.sha256 if it.lfs else f"git{it.blob_id}")


def _not_there(error: errors.HfHubHTTPError, address: HubAddress) -> GpuladderError:
    if isinstance(error, errors.RevisionNotFoundError):
        return SettingsError(f"cannot be read: {address.repository} has no revision {address.revision}.")
    if error.response.status_code == 404:
        return SettingsError("cannot be read: the hub has no such repository, revision or path.")
    return CouldNotAskError(f"cannot be read: the hub failed (HTTP {error.response.status_code}).")


def _refused(error: Exception | None, page: str, has_token: bool) -> GpuladderError:
    token = "use a token that has access and has not expired" if has_token else "put HF_TOKEN in the .env, or export it"
    if isinstance(error, errors.GatedRepoError):
        return CredentialsError(f"is gated. Accept its terms at {page}, and {token}.")
    return CredentialsError(f"does not exist, or is private. Check its name, and for a private one {token}.")
