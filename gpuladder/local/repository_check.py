"""Whether a machine will be able to check out `ref`, and its submodules, asked from this computer."""

import re
import tempfile
from functools import partial

from gpuladder.config.parsing import nearest
from gpuladder.config.repo import Repo, parse_repo
from gpuladder.config.settings import CommonSettings
from gpuladder.core.errors import CouldNotAskError, CredentialsError, SettingsError
from gpuladder.local.git import Git, git_with_token, remote_refs, submodules

# Where git looks for a name, in its own order, but for a branch coming first as it does on the machine.
_PLACES = ("refs/heads/{}", "{}", "refs/{}", "refs/tags/{}")
# A commit's id, perhaps at the end of what `git describe` prints.
_COMMIT = re.compile(r"(?:.+-g)?[0-9a-fA-F]{4,64}")


def check_repository(settings: CommonSettings, token: str) -> str:
    assert settings.repo is not None
    repo, ref = parse_repo(settings.repo), settings.ref or "HEAD"
    by_key = settings.repo_auth == "deploy-key"
    try:
        refs = remote_refs(repo.url, token)
    except CredentialsError as error:
        # This token only registers the key, and need not be able to read the code.
        raise (CouldNotAskError(str(error)) if by_key else error) from None
    name = _full_name(ref, refs)
    if name is None and not _COMMIT.fullmatch(ref):
        raise _no_such_ref(repo, settings.ref, refs)
    with tempfile.TemporaryDirectory() as folder:
        git = partial(git_with_token(repo.url, token), "--git-dir", folder)
        if not (commit := _fetch(git, repo, name, ref)):
            raise _no_such_ref(repo, settings.ref, refs)
        for submodule in submodules(git, commit):
            # Another host gets no token of ours, and a cluster's login may have a key for it.
            if (url := repo.sibling(submodule.address)) and url.removesuffix(".git") != repo.url.removesuffix(".git"):
                _check_submodule(submodule.path, url, "" if by_key else token, by_key)
    return f"{repo.url} can be read, and {ref} is {commit[:12]}"


def _full_name(ref: str, refs: list[str]) -> str | None:
    branch = re.sub(r"^((refs/)?remotes/)?origin/", "", ref)
    names = (*(place.format(ref) for place in _PLACES), f"refs/heads/{branch}", *(["HEAD"] if branch == "HEAD" else []))
    return next((name for name in names if name in refs), None)


def _fetch(git: Git, repo: Repo, name: str | None, ref: str) -> str:
    """The commit, or nothing where there is none. No file's content is fetched."""
    git("init", "--quiet", "--bare", "--template=")
    git("remote", "add", "origin", repo.url)
    # A server cannot look up part of an id, so for one the list of all commits is fetched.
    what = (
        ("--depth=1", "--filter=blob:none", "--no-tags", "origin", name)
        if name
        else ("--filter=tree:0", "--tags", "origin")
    )
    if (fetched := git("fetch", "--quiet", *what)).returncode:
        raise CouldNotAskError(" ".join(fetched.stderr.split()))
    if name is None and len(ref) >= 40:
        # It may be on no branch, as the commits of a pull request are.
        git("fetch", "--quiet", "--depth=1", "--filter=blob:none", "origin", ref)
    return git("rev-parse", "--verify", "--quiet", f"{'FETCH_HEAD' if name else ref}^{{commit}}").stdout.strip()


def _check_submodule(path: str, url: str, token: str, by_key: bool) -> None:
    try:
        remote_refs(url, token)
    except CredentialsError:
        fix = (
            "A deploy key opens one repository only, so use `repoAuth: token` or `upload`."
            if by_key
            else "Check its address in .gitmodules, and export a GITHUB_TOKEN that may read it too."
        )
        raise CredentialsError(f"The submodule {path} is at {url}, which the machine could not read. {fix}") from None


def _no_such_ref(repo: Repo, ref: str | None, refs: list[str]) -> SettingsError:
    if ref is None:
        return SettingsError(f"{repo.url} has no default branch. Push one, or set `ref`.")
    names = [
        name.split("/", 2)[2] for name in refs if name.startswith(("refs/heads/", "refs/tags/")) and "^" not in name
    ]
    return SettingsError(
        f"`ref` is {ref!r}, which is no branch, tag or commit of {repo.url}.{nearest(ref, names)} "
        "Push it, or fix `ref`."
    )
