"""Which code a run gets. The API and plain `pulumi up` both decide it here, and say it in the same line."""

import os
import posixpath
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from pydantic.alias_generators import to_snake

from gpuladder.config.repo import parse_repo
from gpuladder.config.settings_file import stack_path
from gpuladder.core.errors import SettingsError
from gpuladder.core.reporter import Reporter
from gpuladder.engine.login import backend_url, folder_of_backend
from gpuladder.lanes.settings import Settings
from gpuladder.local.git import git as local_git
from gpuladder.local.not_code import OwnFiles
from gpuladder.local.plain_folder import is_plain
from gpuladder.local.snapshot import Checkout, Part, find_checkout, git, keep_snapshot, snapshot_of

# In the stack's settings file: which of its settings the checkout gave, and so gives anew each time.
FROM_CHECKOUT = "gpuladder-flags:checkout"
_NAMED = 3
_OF_A_PROJECT = (".", "Pulumi.", "gpuladder.", "__main__.py", "__pycache__", "README", "results", "state")


@dataclass(frozen=True)
class CodeChoice:
    # One line for the user, and whether it is likely to surprise them.
    text: str
    is_warning: bool = False
    # The settings that give a machine this code, by key.
    source: dict[str, str] = field(default_factory=dict)
    # The value of the setting `sync`.
    sync: str | None = None
    # None where the command was not typed in the code.
    subfolder: str | None = None
    # True for the checkout as it is on the disk, with nothing to add.
    goes_without_saying: bool = False

    def report_to(self, reporter: Reporter) -> None:
        (reporter.warn if self.is_warning else reporter.detail if self.goes_without_saying else reporter.say)(self.text)


def choose_code(
    settings: Settings,
    project: Path,
    stack: str,
    typed_in: Path,
    *,
    wants_ref: bool,
    insists: bool = False,
    data: Sequence[Path] = (),
) -> CodeChoice:
    """`wants_ref` says that the user has asked for a commit, and not for what is on the disk.

    With `insists`, the checkout is sent even if it does not look like one of `repo`. At the paths of `data`, only
    what git tracks is code."""
    typed_in, project = typed_in.expanduser().resolve(), project.resolve()
    if not typed_in.is_dir():
        raise SettingsError(f"The code is to come from {typed_in}, which is no folder.")
    here = checkout_at(typed_in)
    if insists and here is None:
        raise SettingsError(f"--sync needs a git checkout, and {typed_in} is in none.")
    checkout = here if insists else _typed_in_the_code(settings, project, here)
    uploaded = (project / Path(settings.upload_from).expanduser()).resolve()
    names_a_folder = settings.repo_auth == "upload" and (
        "upload_from" in settings.model_fields_set or checkout is None or _is_a_folder_of_code(project)
    )
    if names_a_folder and not insists:
        if is_plain(str(uploaded)):
            inside = _subfolder(typed_in, uploaded, project) if typed_in.is_relative_to(uploaded) else None
            return CodeChoice(f"The code is the folder {uploaded}, as it is on the disk.", False, {}, "false", inside)
        named = find_checkout(uploaded)
        is_named = here and named and here.objects == named.objects
        checkout = here if is_named else checkout if settings.repo and checkout else named
    if checkout is None:
        return _from_elsewhere(settings, here, wants_ref)

    source = {}
    if not names_a_folder and (settings.repo_auth == "upload" or not settings.repo):
        # It is uploaded, so it needs no token and need not have been pushed.
        source = {"repoAuth": "upload", "uploadFrom": str(checkout.top)}
    source |= env_file_of(checkout, project, "env_file" in settings.model_fields_set)
    subfolder = _subfolder(typed_in, checkout.top, project) if typed_in.is_relative_to(checkout.top) else None
    start = f" It starts in {subfolder}/." if subfolder not in (None, ".") else ""
    if wants_ref:
        origin = checkout.top if source.get("uploadFrom") else uploaded if names_a_folder else settings.repo
        ref = settings.ref or ("HEAD" if origin != settings.repo else "the default branch")
        text = f"The code is {ref} of {origin}, and not what is on the disk.{start}"
        return CodeChoice(text, False, source, "false", subfolder)
    own = own_files(project, stack, settings, source.get("envFile"))
    start_folder = checkout.top / (subfolder or settings.job.subfolder)
    in_place = (path for path, it in settings.job.inputs.items() if is_in_place(str(project / it), start_folder, path))
    parts = snapshot_of(
        checkout, own._replace(inputs=(*data, *(start_folder / it for it in in_place))), subfolder or "."
    )
    _refuse_an_ignored_subfolder(checkout, parts, subfolder or ".")
    passed_over = f" `ref: {settings.ref}` is not used: --ref asks for it." if settings.ref and not insists else ""
    text, is_usual = _what_is_sent(parts) + start + passed_over, subfolder is not None and not passed_over
    return CodeChoice(text, False, source, keep_snapshot(parts), subfolder, goes_without_saying=is_usual)


def with_code_on_disk(settings: Settings, project: Path, stack: str, from_checkout: set[str]) -> tuple[Settings, str]:
    """For plain `pulumi up`, which is typed in the project folder and has only the setting `ref` to ask for a commit.

    A snapshot that the settings name is an earlier run's. `from_checkout` has the keys that an earlier command took
    from its checkout: a `ref` among them only says where that checkout was."""
    settings = settings.replace(ref=None) if "ref" in from_checkout else settings
    wants_ref = bool(settings.ref) or settings.job.sync == "false"
    choice = choose_code(settings, project, stack, project, wants_ref=wants_ref)
    changes: dict[str, object] = {to_snake(key): value for key, value in choice.source.items()} | {"sync": choice.sync}
    if choice.subfolder and "subfolder" not in settings.job.model_fields_set:
        changes["subfolder"] = choice.subfolder
        for name in ("outputs", "checkpoints"):
            changes[name] = tuple(from_the_top(choice.subfolder, path) for path in getattr(settings.job, name))
    return settings.replace(**changes), choice.text


def from_the_top(subfolder: str, path: str) -> str:
    """A path that does not lead to somewhere in the checkout is left as it is, for the settings to refuse."""
    joined = posixpath.normpath(posixpath.join(subfolder, path))
    return path if path.startswith(("/", "~")) or not path.strip() or joined.split("/")[0] == ".." else joined


def is_in_place(source: str, top: Path, path: str) -> bool:
    """Whether an input's source, an absolute path, is what lies at its own path below `top`."""
    given = Path(os.path.normpath(source))
    return not path.startswith(("/", "~")) and given.parent.resolve() / given.name == top / path


def checkout_at(folder: Path) -> Checkout | None:
    """A repository of dotfiles makes the whole home a checkout, with its keys. That is never taken for code."""
    checkout = find_checkout(folder)
    if checkout is None and "safe.directory" in (said := local_git("-C", str(folder), "rev-parse").stderr):
        # It is a checkout, so running anything else would be a surprise.
        raise SettingsError(f"git refuses to read {folder}: {' '.join(said.split())}")
    return None if checkout and Path.home().resolve().is_relative_to(checkout.top) else checkout


def env_file_of(checkout: Checkout, project: Path, is_set: bool) -> dict[str, str]:
    """The setting that names the checkout's .env, where the project has none."""
    is_used = (checkout.top / ".env").is_file() and not (is_set or (project / ".env").exists())
    return {"envFile": str(checkout.top / ".env")} if is_used else {}


def own_files(project: Path, stack: str, settings: Settings, env_file: str | None = None) -> OwnFiles:
    known = OwnFiles.of(project)
    urls = (url for url in (backend_url(project), settings.job.results) if url and url.startswith("file://"))
    stores = [folder_of_backend(project, url).resolve() for url in urls]
    return OwnFiles(
        (*known.settings_folders, stack_path(project, stack).parent.resolve()),
        (*known.paths, *(store / ".pulumi" if project.is_relative_to(store) else store for store in stores)),
        Path(os.path.normpath(project / Path(env_file or settings.env_file).expanduser())),
    )


def holds_code(folder: Path) -> bool:
    """Whether a project folder has more in it than gpuladder's settings."""
    return any(not path.name.startswith(_OF_A_PROJECT) for path in folder.iterdir())


def some(names: list[str]) -> str:
    return ", ".join(names[:_NAMED]) + (f" and {len(names) - _NAMED} more" if len(names) > _NAMED else "")


def is_checkout_of(checkout: Checkout, repo: str) -> bool:
    """By the owner and name in any remote's address. The host may be an alias from ~/.ssh/config, or a mirror."""
    written = git(checkout.top, "config", "--get-regexp", r"^remote\..*\.(push)?url$", check=False).splitlines()
    # These are the addresses after git's `insteadOf` rules.
    rewritten = git(checkout.top, "remote", "--verbose", check=False).splitlines()
    addresses = [line.partition(" ")[2] for line in written]
    addresses += [line.partition("\t")[2].rpartition(" (")[0] for line in rewritten]
    wanted = parse_repo(repo).slug.lower().lstrip("/")
    paths = (urlsplit(it).path if "://" in it else it.replace(":", "/") for it in addresses)
    return any(f"/{path.lower().rstrip('/').removesuffix('.git')}".rstrip("/").endswith(f"/{wanted}") for path in paths)


def _typed_in_the_code(settings: Settings, project: Path, here: Checkout | None) -> Checkout | None:
    if here is None or not settings.repo:
        is_only_settings = here and here.top == project and not holds_code(project)
        return None if is_only_settings else here
    if is_checkout_of(here, settings.repo):
        return here
    above = git(here.top, "rev-parse", "--show-superproject-working-tree", check=False).removesuffix("\n")
    return _typed_in_the_code(settings, project, checkout_at(Path(above))) if above else None


def _is_a_folder_of_code(project: Path) -> bool:
    """With no `uploadFrom`, the project folder is what `upload` sends."""
    return holds_code(project) or not is_plain(str(project))


def _from_elsewhere(settings: Settings, here: Checkout | None, wants_ref: bool) -> CodeChoice:
    if not settings.repo:
        return CodeChoice("No code is sent: this is no git checkout of code, and `repo` is not set.")
    text = f"The code is {settings.ref or 'the default branch'} of {settings.repo}."
    if is_other := bool(here and not wants_ref and holds_code(here.top)):
        text += f" {here and here.top} is a checkout of another repository, and is not sent. --sync sends it."
    return CodeChoice(text, is_other, sync="false" if wants_ref else None)


def _subfolder(typed_in: Path, top: Path, project: Path) -> str:
    """Commands are typed in a folder of settings because the settings are there, and not to run in it."""
    is_for_the_settings = typed_in == project and not holds_code(project)
    return "." if is_for_the_settings or ".git" in typed_in.relative_to(top).parts else str(typed_in.relative_to(top))


def _refuse_an_ignored_subfolder(checkout: Checkout, parts: list[Part], subfolder: str) -> None:
    if subfolder == "." or not holds_code(checkout.top / subfolder):
        return
    is_sent = git(checkout.top, "ls-tree", parts[0].tree, "--", subfolder, variables=parts[0].variables)
    if not is_sent and git(checkout.top, "check-ignore", "--", subfolder, check=False):
        raise SettingsError(
            f"git ignores {subfolder}/, so none of its files would reach the machine. Take it out of .gitignore, add "
            "its code with `git add --force`, or run this from another folder."
        )


def _what_is_sent(parts: list[Part]) -> str:
    top = parts[0]
    place = f"on {top.branch}" if top.branch else "on no branch"
    commit = f"{top.commit[:12]} {place}" if top.commit else f"no commit yet {place}"
    edits = [posixpath.normpath(f"{part.path}/{name}") for part in parts for name in part.edits]
    changes = f"with your changes to {some(edits)}" if edits else "with no changes"
    return f"The code is {top.folder} as it is on the disk: {commit}, {changes}."
