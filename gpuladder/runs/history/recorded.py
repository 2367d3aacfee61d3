"""A run as it is on record, with its recipe and its source. No machine or cloud is asked."""

import hashlib
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from gpuladder.core.errors import CloudError, MachineError
from gpuladder.core.pinned_inputs import PinnedInput
from gpuladder.core.policy import DAY
from gpuladder.core.recipe import Recipe
from gpuladder.core.run_record import Environment, with_hashes
from gpuladder.local.files import locked
from gpuladder.local.payload import read_payload, token_for_checks
from gpuladder.local.restored_code import RestoredCode
from gpuladder.local.snapshot import Part, find_checkout, git, own_objects
from gpuladder.machines.context import Context
from gpuladder.runs.finding import RunRef, require_run, results_access_of
from gpuladder.runs.history.reading import read_stored
from gpuladder.runs.open_run import OpenRun
from gpuladder.store import layout
from gpuladder.store.errors import NotInStoreError
from gpuladder.store.kept_code import KeptUpload
from gpuladder.store.opening import store_errors_as_ours
from gpuladder.store.runs import PrunedError


class RecordedRun:
    def __init__(self, context: Context, ref: RunRef, *, is_relied_on: bool = False) -> None:
        """`is_relied_on` keeps a prune from it for a day."""
        context.costs.spare_pulumi()
        run = require_run(context, ref)
        with OpenRun(context, run) as opened:
            self.access = results_access_of(context, run, opened.state_with_its_key) if run.results else None
        results = context.stores.results(self.access) if self.access else None
        for store in filter(None, (context.stores.local, results)):
            if store.rely_on([run.id]) if is_relied_on else store.pruned_among([run.id]):
                raise PrunedError(run.id)
        self.stored = read_stored(context, run, results)
        self.run, self.manifest, self._context = self.stored.run, self.stored.manifest, context
        self.files = (results or context.stores.local).files_of(self.run)

    @cached_property
    def recipe(self) -> Recipe | None:
        """Format 1 has none."""
        with store_errors_as_ours():
            written = self.files.get(layout.RECIPE)
        try:
            return Recipe.model_validate_json(written) if written is not None else None
        except ValueError:
            raise CloudError(f"The recipe of the run {self.run.id} is damaged.") from None

    @property
    def environment(self) -> Environment | None:
        return self.manifest.environment if self.manifest else None

    @property
    def inputs(self) -> list[PinnedInput]:
        """Only its machine may have known the outputs of the jobs that it needed."""
        pins = {pin.path: pin for pin in (*self.run.inputs, *(self.manifest.inputs if self.manifest else ()))}
        return with_hashes(pins.values(), self.run.record)

    @property
    def repo(self) -> str:
        if self.recipe:
            return str(self.recipe.settings.get("repo") or "")
        return self._context.project.settings(self.run.name).repo or ""

    @property
    def has_source_in_store(self) -> bool:
        """What was kept of an upload is not what ran if the machine had another checkout already."""
        if not (self.recipe and self.recipe.code):
            return False
        ran = self.run.record.commit if self.run.record else ""
        return bool(self.run.snapshot) or ran in ("", self._kept[0].commit)

    @property
    def has_no_source(self) -> bool:
        """Whether it ran in an empty folder."""
        return self.run.any_attempt_started and not (self.run.snapshot or (self.run.record and self.run.record.commit))

    @property
    def had_unknown_edits(self) -> bool:
        """Of a kept machine's own checkout."""
        return bool(self.run.any_attempt_started and self.run.record and not self.run.record.repeatable)

    @cached_property
    def source(self) -> list[Part]:
        """Raises MachineError if it is not to be had."""
        if self.has_source_in_store:
            return self._kept
        if self.has_no_source:
            return []
        restored = RestoredCode(self.run.id)
        with locked(f"restored-{self.run.id}", "another command that reads this code", self._context.caller, DAY):
            if parts := next(filter(restored.is_whole, self._found_elsewhere(restored)), None):
                return parts
        commit = self.run.record.commit[:12] if self.run.record else ""
        where = f" Type this in a checkout that has the commit {commit}." if commit else ""
        raise MachineError(f"The store does not have the code of the run {self.run.id}.{where}")

    @cached_property
    def _kept(self) -> list[Part]:
        assert self.recipe is not None
        hashes = [key.rpartition("/")[2] for key in self.recipe.code]
        name = hashlib.sha256(" ".join(hashes).encode()).hexdigest()[:20]
        with locked(f"restored-{name}", "another command that reads this code", self._context.caller, DAY):
            restored = RestoredCode(name)
            for number, sha256 in enumerate(hashes):
                if not restored.has_taken(str(number)):
                    self._take_layer(restored, str(number), sha256)
            if not restored.is_whole(parts := restored.parts_in(str(len(hashes) - 1))):
                raise CloudError(f"The store's copy of the code of the run {self.run.id} is not whole.")
        return parts

    def _take_layer(self, restored: RestoredCode, name: str, sha256: str) -> None:
        with tempfile.TemporaryFile() as layer:
            with store_errors_as_ours(), suppress(NotInStoreError):
                layer.writelines(self.files.read(layout.content(sha256)))
            layer.seek(0)
            if hashlib.file_digest(layer, "sha256").hexdigest() != sha256:
                raise CloudError(f"The store's copy of the code of the run {self.run.id} is damaged or gone.")
            layer.seek(0)
            restored.take(name, layer)

    def _found_elsewhere(self, restored: RestoredCode) -> Iterator[list[Part]]:
        """From what its attempts were sent, then from a checkout here, and then from its repository."""
        record, folder = self.run.record, self._context.stores.files_here(self.run.id).code_folder
        for name in ("code", "edits"):
            with tempfile.TemporaryFile() as archive:
                kept = KeptUpload(folder=str(folder), store=self.access, prefix=self.run.store_prefix, name=name)
                if not restored.has_taken(name) and kept.read(archive):
                    archive.seek(0)
                    restored.take(name, archive)

        def parts() -> list[Part]:
            if restored.has_taken("edits"):
                return restored.parts_in("edits")
            return restored.parts_at(record.commit, record.branch, record.tree) if record and record.commit else []

        yield parts()
        if not (record and record.commit):
            return
        folders = (*([self.run.job.code] if self.run.job else []), Path())
        for checkout in filter(None, (find_checkout(it) for it in folders if it.is_dir())):
            variables = {"GIT_OBJECT_DIRECTORY": str(own_objects(checkout)), "GIT_NO_LAZY_FETCH": "1"}
            for tree in filter(None, (record.tree, f"{record.commit}^{{tree}}")):
                asked = f"{record.commit}\n{tree}\n"
                if "missing" not in git(checkout.top, "cat-file", "--batch-check", variables=variables, stdin=asked):
                    restored.take_from(Part(".", str(checkout.top), record.commit, "", tree, variables))
                    yield parts()
        if self.repo and (not record.tree or restored.has_taken("edits")):
            project = self._context.project
            settings = project.settings(self.run.name, {"repo": self.repo})
            token = token_for_checks(settings, read_payload(settings, project.folder).token)
            restored.fetch(self.repo, token, record.base or record.commit)
            yield parts()
