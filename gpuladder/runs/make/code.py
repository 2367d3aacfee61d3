"""Each job's code: a part of one snapshot of the checkout, which is taken once for the whole make."""

import posixpath
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from gpuladder.config.job_file import SCHEMA_NAME
from gpuladder.core.errors import CouldNotAskError, GpuladderError, SettingsError
from gpuladder.core.install_inputs import environment_files
from gpuladder.core.job_graph import JobSpec
from gpuladder.core.job_keys import listing_digest
from gpuladder.core.pinned_inputs import ListedFile
from gpuladder.core.validation import nearest
from gpuladder.lanes.settings import Settings
from gpuladder.local import code_listing
from gpuladder.local.snapshot import keep_snapshot, kept_snapshot
from gpuladder.machines.code_choice import CodeChoice, checkout_at, choose_code, holds_code, is_checkout_of
from gpuladder.machines.context import Context
from gpuladder.runs.inputs.listings import Listings
from gpuladder.runs.resolving import ResolvedJob

T = TypeVar("T")


@dataclass(frozen=True)
class JobCode:
    # Of the list of its files, or the commit that a machine clones. It is empty if that cannot be found out.
    digest: str
    snapshot: str = ""
    # The folder that it comes from, and its files' names.
    top: Path | None = None
    names: Collection[str] = ()
    # The settings that give a machine just this code.
    changes: dict[str, Any] | None = None


class CodeOfJobs:
    def __init__(self, context: Context, specs: Sequence[JobSpec], file: Path | None, results: Path | None) -> None:
        """`specs` are all the jobs of the file, so that a job's code is the same whichever are wanted."""
        self._context, self._listings = context, Listings(context.stores.folder)
        self._is_of_a_file = file is not None
        self._not_code = [file, file.with_name(SCHEMA_NAME)] if file else []
        self._not_code += [results / it for spec in specs for it in (spec.name, f"{spec.name}.*")] if results else []
        self._not_code += [results / ".gitignore"] if results else []
        # What a job reads or writes is data for all of them, unless git tracks it.
        paths = (
            (spec, it) for spec in specs for it in (*spec.job.outputs, *spec.job.checkpoints, *spec.job.inputs.values())
        )
        self._data = list({spec.job.code / posixpath.normpath(it) for spec, it in paths if file and it != "."})
        self._memo: dict[object, Any] = {}

    def source_settings(self, spec: JobSpec) -> dict[str, str]:
        """For a job whose code is not what `run` would take in its folder."""
        folder = spec.job.code
        if spec.sends == "no local files":
            return {"repo": "", "ref": "", "repoAuth": "token"} | {
                key: str(value) for key, value in spec.job.as_settings().items() if key in ("repo", "ref")
            }
        if not self._is_of_a_file or (spec.sends == "checkout" and spec.job.settings.get("repo")):
            return {}
        repo = str(self._context.project.config().get("repo") or "")
        if repo and spec.sends == "checkout":
            is_meant = spec.job.ref or not self._once(("other", folder), lambda: self._has_other_code(folder, repo))
            if is_meant:
                return {}
        is_plain = self._once(("plain", folder), lambda: checkout_at(folder) is None and holds_code(folder))
        no_repo = {"repo": ""} if repo or spec.sends == "folder" else {}
        return no_repo | ({"repoAuth": "upload", "uploadFrom": str(folder)} if is_plain else {})

    def _has_other_code(self, folder: Path, repo: str) -> bool:
        """A job file's own checkout or folder is its code, unless that has the project which names `repo`."""
        checkout = checkout_at(folder)
        if self._context.project.folder.resolve().is_relative_to(checkout.top if checkout else folder):
            return False
        if checkout:
            return not is_checkout_of(checkout, repo)
        return any(path not in self._not_code and path.name != "results" for path in folder.iterdir())

    def choose(self, settings: Settings, project: Path, stack: str, folder: Path, **how: bool) -> CodeChoice:
        """As `choose_code`, once for all the jobs that come from one place."""
        asked = (
            folder,
            *how.items(),
            settings.repo,
            settings.ref,
            settings.repo_auth,
            settings.upload_from,
            settings.env_file,
        )
        if (key := ("choice", *asked)) not in self._memo:
            bare = settings.replace(inputs={}) if self._is_of_a_file else settings
            self._memo[key] = choice = choose_code(bare, project, stack, folder, data=self._data, **how)
            choice.report_to(self._context.reporter)
        known: CodeChoice = self._memo[key]
        return known

    def choose_none(self, settings: Settings, *_: object, **__: bool) -> CodeChoice:
        return CodeChoice("", sync="false" if settings.repo else None, subfolder=".")

    def of(self, spec: JobSpec, job: ResolvedJob) -> JobCode:
        settings, project = job.settings, self._context.project.folder
        top = (project / Path(settings.upload_from).expanduser()).resolve()
        if snapshot := settings.job.snapshot:
            top = Path(kept_snapshot(snapshot)[0].folder)
        elif settings.repo_auth == "upload":
            from gpuladder.local.commit_parts import parts_of_upload

            asked = str(top), settings.ref, settings.env_file
            snapshot = self._once(("upload", *asked), lambda: keep_snapshot(parts_of_upload(*asked)))
        elif spec.code is not None:
            raise spec.error(
                "`code` chooses among the files of a checkout. Type the command in one, with no --ref.", "code"
            )
        else:
            return self._once(("clone", settings.repo, settings.ref), lambda: self._cloned(settings))
        subfolder = settings.job.subfolder
        if spec.sends == "folder" and (ignore_file := spec.job.code / ".skyignore").is_file():
            snapshot = keep_snapshot(code_listing.with_files_from(kept_snapshot(snapshot), top, subfolder, ignore_file))
        wanted = spec.code if spec.sends == "checkout" else (".",)
        chosen = snapshot, wanted, subfolder, settings.setup, settings.install, spec.sends
        return self._once(chosen, lambda: self._part_of(spec, settings, snapshot, top, wanted))

    def _part_of(
        self, spec: JobSpec, settings: Settings, snapshot: str, top: Path, wanted: Sequence[str] | None
    ) -> JobCode:
        files: dict[str, ListedFile] = self._once(snapshot, lambda: self._files_of(snapshot, top))
        if wanted is not None:
            names = set[str]()
            for typed in wanted:
                matches = code_listing.matcher([posixpath.normpath(f"{settings.job.subfolder}/{typed}")]).fullmatch
                if not (found := set(filter(matches, files))) and spec.sends == "checkout":
                    hint = nearest(typed, list(files)[:2000])
                    raise spec.error(
                        f"`code` names {typed[:200]!r}, and the code has no such file.{hint} What git ignores is no "
                        "code: give it in `inputs`.",
                        "code",
                    )
                names |= found

            def read(name: str) -> str:
                return self._once(files[name], lambda: code_listing.read_file(kept_snapshot(snapshot), files[name]))

            if spec.sends == "checkout":
                names |= environment_files(
                    settings.setup or "", files, read, settings.install or "", settings.job.subfolder
                )
            files = {name: files[name] for name in sorted(names)}
        if not self._listings.has(digest := listing_digest(files.values())):
            self._listings.add(files.values())
        return JobCode(digest, snapshot, top, files.keys())

    def _files_of(self, snapshot: str, top: Path) -> dict[str, ListedFile]:
        """The job file is left out, so that an edit to one job leaves the others up to date."""
        ours = code_listing.matcher(str(it.relative_to(top)) for it in self._not_code if it.is_relative_to(top))
        return {it.name: it for it in code_listing.files_of(kept_snapshot(snapshot)) if not ours.fullmatch(it.name)}

    def _cloned(self, settings: Settings) -> JobCode:
        """`ref` becomes a commit, so that a push in the middle of a make does not give its jobs different code."""
        if not settings.repo:
            return JobCode("none")
        from gpuladder.local.payload import read_payload, token_for_checks
        from gpuladder.local.repository_check import remote_commit

        try:
            token = token_for_checks(settings, read_payload(settings, self._context.project.folder).token)
            commit = remote_commit(settings, token)
        except GpuladderError as error:
            if isinstance(error, CouldNotAskError) or "repository" in settings.skip_checks:
                return JobCode("", changes={"sync": "false"})
            raise
        return JobCode(commit, changes={"sync": "false", "ref": commit})

    def _once(self, key: object, find: Callable[[], T]) -> T:
        if key not in self._memo:
            self._memo[key] = find()
        found: T = self._memo[key]
        return found


def snapshot_to_send(whole: str, listings: Listings, digest: str) -> str:
    """The snapshot that has just the files of the list with that digest."""
    if (files := listings.files_by_hash(digest)) is None:
        raise SettingsError("The project's store has lost the list of a job's files. Run `gpuladder make` again.")
    names = [file.name for file in files]
    return keep_snapshot(code_listing.only(kept_snapshot(whole), names))
