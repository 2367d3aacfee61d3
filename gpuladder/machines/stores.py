"""A project's stores: the folder that it always has, and the one that `results` names."""

import hashlib
import os
import secrets
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from gpuladder.config.store_key import store_options
from gpuladder.core.errors import GpuladderError
from gpuladder.core.saved_state import SavedState
from gpuladder.engine.login import backend_url, folder_of_backend
from gpuladder.engine.project import ProjectFolder
from gpuladder.lanes.settings import Settings
from gpuladder.local.files import state_path
from gpuladder.local.payload import read_env
from gpuladder.local.projects import link_to_run_names
from gpuladder.store.access import StoreAccess
from gpuladder.store.bucket_region import in_its_region
from gpuladder.store.local_runs import LocalRunFiles
from gpuladder.store.opening import store_access
from gpuladder.store.runs import RunStore

S = TypeVar("S", bound=SavedState)


class ProjectStores:
    """It asks Pulumi nothing."""

    def __init__(self, project: ProjectFolder) -> None:
        self._project, self._url = project, backend_url(project.folder)

    @cached_property
    def folder(self) -> Path:
        """Beside a state that is in a folder, so that whoever shares that shares the runs."""
        state = folder_of_backend(self._project.folder, self._url).absolute()
        is_beside = self._url.startswith("file://") and state.is_dir()
        folder = state / ".pulumi" / "gpuladder-runs" if is_beside else state_path("store").absolute()
        # Ending a machine must work on a full disk.
        with suppress(OSError):
            if not (folder / ".gitignore").exists():
                folder.mkdir(parents=True, exist_ok=True)
                (folder / ".gitignore").write_text("*\n", "utf-8")
        return folder

    @cached_property
    def project_id(self) -> str:
        """Tells this project from another in the same bucket. Two computers may well have their states at one path."""
        backend = self._url.partition("?")[0]
        with suppress(OSError):
            backend = self._own_id() if backend.startswith("file://") else backend
        return f"{self._project.name}-{hashlib.sha256(backend.encode()).hexdigest()[:10]}"

    @cached_property
    def local(self) -> RunStore:
        self._link_for_completion()
        return RunStore(StoreAccess(self.folder.as_uri()), self.project_id)

    def _link_for_completion(self) -> None:
        link, names = link_to_run_names(self._project.folder), self.folder / "names" / self.project_id
        with suppress(OSError):
            if link.resolve() != names.resolve():
                link.parent.mkdir(parents=True, exist_ok=True)
                link.unlink(missing_ok=True)
                link.symlink_to(names)

    def files_here(self, run_id: str) -> LocalRunFiles:
        return LocalRunFiles(self.folder, run_id)

    def results(self, access: StoreAccess) -> RunStore:
        return RunStore(access, self.project_id)

    def with_what_is_known_here(self, state: S) -> S:
        """The state has its run as that was at the last `up`, and knows of no run that was handed over since."""
        with suppress(GpuladderError):
            if state.lease and (self.folder / "guests" / state.lease.token).exists():
                state = replace(state, has_guests_from_here=True)
            if state.run and not state.run.finished and (known := self.local.read(state.run.id)) and known.finished:
                state = replace(state, run=known.replace(keep=known.keep or state.run.keep))
        return state

    def _own_id(self) -> str:
        if not (path := self.folder / "id").exists():
            (draft := path.with_name(f"id.{os.getpid()}.{secrets.token_hex(4)}")).write_text(
                secrets.token_hex(8), "utf-8"
            )
            with suppress(FileExistsError):
                path.hardlink_to(draft)
            draft.unlink()
        return path.read_text("utf-8")


def results_access(project: ProjectFolder, settings: Settings, url: str) -> StoreAccess:
    """With the key that this computer's .env or environment has."""
    options = store_options(url, read_env(settings, project.folder) or {}, os.environ, project.folder)
    return in_its_region(store_access(url, options), url)
