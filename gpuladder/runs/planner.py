"""What one `up` does about the stack's run. The program decides it, since only then is the stack locked."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

from gpuladder.config.instructions import Instructions, NewRun
from gpuladder.config.settings_file import stack_config
from gpuladder.core.errors import GpuladderError, LockedError, MachineError, SettingsError
from gpuladder.core.names import short_name
from gpuladder.core.overrides import Overrides
from gpuladder.core.pinned_inputs import InputSource
from gpuladder.core.reconcile import NextStep, close
from gpuladder.core.run_history import RunHistory
from gpuladder.core.run_record import RunState
from gpuladder.engine.inputs import Inputs, inputs_from, settings_for
from gpuladder.engine.plan import RunPlan, UpPlan
from gpuladder.engine.project import saved_under
from gpuladder.engine.state import StackState
from gpuladder.lanes.ladder import request_for
from gpuladder.lanes.settings import Settings
from gpuladder.lanes.trust import needs_of_inputs, require_trust
from gpuladder.local.payload import check_agent, source_of
from gpuladder.machines.code_choice import FROM_CHECKOUT, with_code_on_disk
from gpuladder.machines.context import Context
from gpuladder.machines.run_secrets import RunSecrets
from gpuladder.machines.stores import results_access
from gpuladder.runs.assigning import check_new_run, expiry_warning, key_of, new_history
from gpuladder.runs.carrying import carry_home
from gpuladder.runs.finding import latest_run, run_in, runs_of
from gpuladder.runs.history.keeping import keep_recipe
from gpuladder.runs.images import with_pinned_image
from gpuladder.runs.inputs.pinning import pin_inputs, sources_for_a_later_attempt
from gpuladder.runs.inputs.room import with_room_for
from gpuladder.runs.inputs.uploading import Upload
from gpuladder.runs.later_attempts import as_it_began, for_a_later_attempt
from gpuladder.runs.making_way import refuse_a_live_run, refuse_unsaved_results
from gpuladder.runs.open_run import OpenRun, RunObservation
from gpuladder.runs.recording import begin, record_end, records_in
from gpuladder.runs.variables import credentials_in_clear, with_secret_values
from gpuladder.store.opening import store_access, try_store
from gpuladder.store.runs import AlreadyHandledError


class Planner:
    """A preview records nothing. `config` is the stack's, as the engine has read it."""

    def __init__(
        self, context: Context, stack: str, config: Mapping[str, Any], instructions: Instructions, *, is_preview: bool
    ) -> None:
        self._context, self._stack, self._config, self._instructions = context, stack, config, instructions
        self._project, self._caller, self._is_preview = context.project, context.caller, is_preview

    def plan(self) -> UpPlan:
        action, given, new = self._instructions.run_action, self._instructions.run_history, self._instructions.new_run
        if action in ("tidy", "note-end") and given:
            return self._only_the_history(given, keeps_the_machine=action == "note-end")
        if action == "start" and given and new and new.earlier_runs is not None:
            settings = self._settings_with(new.changes)
            return self._begin(given, settings, new.overrides, new.earlier_runs, new.input_sources)
        if action == "start" and given:
            return self._start_what_is_due(given, new)
        settings = self._settings_with(self._overrides.values)
        if action or settings.stopped or self._instructions.keep_machine:
            return self._leave(settings, wants_machine=action == "provision")
        return self._as_the_settings_say(settings)

    def _only_the_history(self, run: RunHistory, *, keeps_the_machine: bool) -> UpPlan:
        saved, others = self._state.run, [] if keeps_the_machine else runs_of(self._context, self._state)
        is_same = saved and saved.id == run.id and saved.attempt <= run.attempt
        if not (saved and is_same) or any(not it.finished for it in others if it.id != run.id):
            raise AlreadyHandledError(run)
        outputs = self._state.last_outputs if keeps_the_machine else self._without_machine(run)
        return UpPlan(None, RunPlan(run.replace(keep=run.keep or saved.keep)), outputs=outputs)

    def _start_what_is_due(self, run: RunHistory, new: NewRun | None) -> UpPlan:
        with OpenRun(self._context, run) as opened:
            opened.is_being_submitted = new is not None
            observed = opened.observe()
            if not observed.step.starts_an_attempt or observed.run.is_guest or observed.run.stack != self._stack:
                raise AlreadyHandledError(run)
            if not opened.is_in_state and self._state.run:
                self._make_way(self._state.run)
            return self._go_on(opened, observed, None, new)

    def _as_the_settings_say(self, settings: Settings) -> UpPlan:
        """Plain `pulumi up` goes on with the stack's run, or starts the one that its settings describe."""
        if not (settings.job.run or self._state.run):
            return self._leave(settings, wants_machine=False)
        latest = latest_run(self._context, self._stack, settings, only_own=True)
        is_here = latest.run and latest.run.stack == self._stack
        run = latest.run if is_here else run_in(self._context, self._state) or latest.run
        # A clone's settings may be those of a run that others have followed, even since a destroy.
        seen = {key for it in (latest.run, run) if it for key in (it.key, *it.earlier_keys)}
        is_new = bool(settings.job.run) and key_of(settings) not in seen
        if run and run.key and not settings.job.run:
            return self._leave(settings, wants_machine=True)
        if run:
            with OpenRun(self._context, run) as opened:
                if not is_new or not (run.key or run.finished):
                    observed = opened.observe()
                    if not self._gives_way(opened, observed, settings, is_new):
                        return self._go_on_as_set(opened, observed, settings)
        if latest.run and not is_here and not latest.run.finished:
            with OpenRun(self._context, latest.run) as opened:
                refuse_a_live_run(opened.observe())
        settings = self._as_a_new_run_gets_them(settings, latest.run)
        check_new_run(settings, self._context.reporter)
        inputs = pin_inputs(self._context, settings, self._project.folder)
        new = new_history(self._context, self._stack, self._project.folder, settings, inputs.pins)
        new = new.replace(key=key_of(settings)).after(run).after(latest.run)
        return self._begin(new, settings, self._overrides, latest.count_for(new), inputs.sources)

    def _gives_way(self, opened: OpenRun, observed: RunObservation, settings: Settings, is_new: bool) -> bool:
        """Whether the run that the settings describe is to begin, in place of this one."""
        run = observed.seen
        if is_new or not settings.job.run:
            return is_new and observed.step == NextStep.DONE
        if run.key != key_of(settings) or run.finished:
            return False
        if not opened.is_in_state:
            # Its stack was destroyed before it had ended.
            return True
        if not run.snapshot or run.record or observed.step != NextStep.START or observed.lookup_error:
            return False
        # After a failed install, `pulumi up` must send the requirements.txt that has been put right since.
        with suppress(SettingsError):
            return self._with_code(settings)[0].job.snapshot not in ("", run.snapshot)
        return False

    def _go_on_as_set(self, opened: OpenRun, observed: RunObservation, settings: Settings) -> UpPlan:
        if observed.run.start_error and observed.step == NextStep.HOLD:
            self._decide(opened, opened.run.replace(start_error=""))
            observed = opened.judge(observed)
        if observed.step == NextStep.DONE:
            return self._after_the_end(opened, observed.run, settings)
        if observed.run.is_guest or observed.run.stack != self._stack:
            return self._leave(settings, wants_machine=False)
        return self._go_on(opened, observed, settings)

    def _with_code(self, settings: Settings) -> tuple[Settings, str]:
        from_checkout = saved_under(FROM_CHECKOUT, self._project.own(self._stack) | self._overrides.values)
        return with_code_on_disk(settings, self._project.folder, self._stack, set(from_checkout))

    def _as_a_new_run_gets_them(self, settings: Settings, earlier: RunHistory | None) -> Settings:
        """With its code, and the values of its secrets."""
        settings, text = self._with_code(settings)
        self._caller.reporter.say(text)
        if earlier and earlier.snapshot and not settings.job.snapshot:
            # A kept machine still has that run's edits.
            settings = settings.replace(sync="false")
        if in_clear := credentials_in_clear(self._project, self._stack, settings):
            self._caller.reporter.warn(
                f"{', '.join(in_clear)} is kept secret from here on, but your settings file has it in clear. Take it "
                "out, export it, and put only its name in `secrets`."
            )
        return with_pinned_image(with_secret_values(settings, self._project.folder), self._project.folder)

    def _begin(
        self,
        run: RunHistory,
        settings: Settings,
        overrides: Overrides,
        earlier_runs: int,
        sources: Mapping[str, InputSource],
    ) -> UpPlan:
        state = self._state
        earlier = self._make_way(state.run) if state.run else None
        run = run.replace(
            stack=self._stack, retired=earlier.retired if earlier else (), has_overrides=bool(overrides.values)
        )
        run = self._on_the_stacks_machine(run, earlier, settings)
        if warning := expiry_warning(settings, run.claim, self._caller.clock.now()):
            self._caller.reporter.warn(warning)
        inputs = _with_sources(
            self._local_inputs(settings if run.claim else with_room_for(run.inputs, settings)), sources
        )
        store = results_access(self._project, settings, run.results) if run.results else None
        if run.claim:
            require_trust(
                run.claim, settings, needs_of_inputs(sources, settings, store.options.values() if store else ())
            )
        if store and not self._is_preview:
            store, warning = try_store(store, needs_deleting=bool(run.checkpoints))
            run = run.replace(results_has_conditional_writes=store.has_conditional_writes)
            if warning:
                self._caller.reporter.warn(warning)
            # A client has begun that by itself.
            if run.inputs and not self._instructions.new_run:
                upload = Upload(self._context.stores.folder, store, run.inputs, sources)
                upload.run_until_a_boot_would_hide_the_rest(self._caller)
        if not self._is_preview:
            deciding = records_in(self._context, store).deciding
            keep_recipe(self._context, deciding, run, settings, inputs.payload, overrides)
            begin(self._context, run, store, earlier_runs)
            if earlier and not earlier.finished:
                with OpenRun(self._context, earlier) as opened, suppress(GpuladderError):
                    replaced = close(
                        earlier, RunState.CANCELLED, f"{run.id} took its place before it had started", run.created
                    )
                    opened.decide(replaced.run)
        return self._plan(run, replace(inputs, store=store), overrides, start=True)

    def _make_way(self, saved: RunHistory) -> RunHistory:
        """Raises unless another run may have the stack. Returns the one that has it now."""
        if (run := run_in(self._context, self._state) or saved).finished and run.is_saved:
            return run
        with OpenRun(self._context, run) as opened:
            observed = opened.observe()
            refuse_a_live_run(observed)
            refuse_unsaved_results(observed)
            if observed.step == NextStep.DONE and not self._is_preview:
                record_end(opened, observed.run)
            return observed.run if observed.step == NextStep.DONE else opened.recorded

    def _on_the_stacks_machine(self, run: RunHistory, earlier: RunHistory | None, settings: Settings) -> RunHistory:
        if (claim := self._state.claim) is None or claim.machine.id in run.retired:
            return run
        if (live := self._context.lanes(claim.site).describe(claim.machine)) is None:
            return run.replace(retired=(*run.retired, claim.machine.id))
        if not live.active:
            name = short_name(self._stack)
            raise MachineError(
                f"{claim.name} is stopped, with its disk. `gpuladder resume {name}` starts it, and "
                f"`gpuladder terminate {name}` makes way for a new one.",
                machine=claim.name,
                still_bills=True,
            )
        for guest in runs_of(self._context, self._state):
            if guest.is_guest and guest.is_on(claim) and not guest.is_saved:
                with OpenRun(self._context, guest) as opened:
                    refuse_a_live_run(observed := opened.observe())
                    refuse_unsaved_results(observed)
        if settings.repo and settings.job.sync in (None, "true"):
            self._caller.reporter.say(
                f"{claim.name} has a checkout already, which runs as it is. --ref BRANCH updates it."
            )
        saved = self._state.run
        is_for_runs = earlier and saved and saved.is_on(claim) and not (earlier.keep or saved.keep)
        return run.replace(keep=run.keep or not is_for_runs).placed_on(claim, self._state.expires)

    def _go_on(
        self, opened: OpenRun, observed: RunObservation, local: Settings | None, new: NewRun | None = None
    ) -> UpPlan:
        """With no `local` settings and no `new` ones, those that the run was given are used, with its .env."""
        run = observed.run.replace(keep=observed.run.keep or bool(local and local.job.keep))
        if observed.step == NextStep.RECOVER and not self._is_preview:
            _keep_the_heads_checkpoint(opened, observed)
        if not opened.is_in_state:
            run = self._moved_here(run)
        if new:
            saved, settings, overrides = None, self._settings_with(new.changes), new.overrides
        else:
            saved = opened.secrets
            settings = as_it_began(saved.settings, local, self._caller.reporter if run.key else None)
            overrides = saved.overrides
        if observed.step == NextStep.RECOVER and run.attempt > observed.seen.attempt:
            self._caller.reporter.say(
                f"Attempt {run.attempt - 1} was lost. "
                f"Starting attempt {run.attempt} of {max(run.attempt, run.recoveries + 1)}."
            )
        if local is None or (run.claim is None and run.life_start):
            guard = opened.secret_state.guard if opened.is_in_state else ""
            settings = settings.replace(guard=guard or settings.guard)
        settings = for_a_later_attempt(run, settings, keeps_expiry=local is None or run.claim is None)
        if observed.machine_state == "failed":
            settings = settings.replace(stopped=False)
        if observed.step == NextStep.HOLD:
            self._caller.reporter.warn(f"the run {run.id} goes no further while its machine is stopped")
        settings = settings if run.claim else with_room_for(run.inputs, settings)
        inputs = self._inputs(saved, settings, from_here=local is not None or new is not None)
        sources = new.input_sources if new else saved.payload.input_sources if saved else {}
        if run.inputs and saved and observed.step.starts_an_attempt:
            sources = sources_for_a_later_attempt(self._context, run, settings, sources, inputs.store)
        inputs = _with_sources(inputs, sources)
        run = self._decide(opened, run.replace(has_overrides=bool(overrides.values)))
        if observed.step.starts_an_attempt and not self._is_preview:
            self._end_groups_that_cannot_be_kept(run)
        return self._plan(run, inputs, overrides, start=observed.step.starts_an_attempt)

    def _end_groups_that_cannot_be_kept(self, run: RunHistory) -> None:
        """On a lane that can replace lost nodes, the walk sees to the others."""
        from gpuladder.machines.gated_stack import gate_of

        for claim in (it.claim for it in run.lost if it.claim and it.claim.machine.members):
            if not self._context.lanes(claim.site).replaces_nodes:
                gate_of(self._context, self._stack).end_lost_group(claim)

    def _moved_here(self, run: RunHistory) -> RunHistory:
        """A run that was a guest gets the stack's machine if that is kept and still there, and otherwise a new one."""
        saved, claim = self._state.run, self._state.claim
        run = run.replace(retired=tuple(dict.fromkeys((*(saved.retired if saved else ()), *run.retired))))
        if claim is None or claim.machine.id in run.retired or run.claim:
            return run
        if self._context.lanes(claim.site).describe(claim.machine) is None:
            return run.replace(retired=(*run.retired, claim.machine.id))
        if not run.keep:
            raise LockedError(f"Another command has just rented a machine for {self._stack}. Run this again.")
        return run.placed_on(claim, self._state.expires)

    def _after_the_end(self, opened: OpenRun, run: RunHistory, local: Settings) -> UpPlan:
        assert run.current is not None
        if not self._is_preview:
            record_end(opened, run)
        again = "or set `runTag` to something new" if local.job.run else "and for a machine `gpuladder provision`"
        self._caller.reporter.say(
            f"The run {run.id} has ended ({run.current.shown_state}), so nothing is started or rented. To run it "
            f"again, use `gpuladder run`, {again}."
        )
        state = self._state
        declared = run if opened.is_in_state or not state.lease else run_in(self._context, state)
        declared = declared and declared.replace(keep=declared.keep or bool(state.run and state.run.keep))
        kept = RunPlan(declared) if declared else None
        inputs = self._beside_other_runs(self._local_inputs(local, may_rent=False), declared)
        if state.claim and self._context.lanes(state.claim.site).describe(state.claim.machine):
            return UpPlan(inputs, kept, needs_machine=True, overrides=self._overrides)
        return UpPlan(inputs if state.lease else None, kept, outputs=self._without_machine(run))

    def _leave(self, settings: Settings, wants_machine: bool) -> UpPlan:
        """Leaves the run as it is, for an `up` that only provisions, extends, stops or resumes the machine."""
        is_new_to_the_api = self._instructions.run_action and not self._instructions.run_history
        if is_new_to_the_api or (run := run_in(self._context, self._state)) is None:
            return UpPlan(self._beside_other_runs(self._local_inputs(settings), None), needs_machine=True)
        with OpenRun(self._context, run) as opened:
            opened.read_records_and_state()
            if wants_machine and not opened.run.finished:
                self._make_way_for_provision(opened, opened.observe())
            if not opened.run.finished:
                settings = as_it_began(opened.secrets.settings, settings, None)
            stopped = settings.stopped or self._instructions.stopped is not None
            run = opened.run.replace(keep=opened.run.keep or wants_machine)
            run = run.replace(stopped_by_user=run.stopped_by_user or stopped)
            # The state has the same, so a store that is away keeps nobody from extending or stopping a machine.
            with suppress(GpuladderError):
                self._decide(opened, run)
        inputs = self._beside_other_runs(self._local_inputs(settings, may_rent=wants_machine and run.finished), run)
        request = inputs.request.model_copy(update={"retired": run.retired})
        return UpPlan(replace(inputs, request=request), RunPlan(run), needs_machine=True, overrides=self._overrides)

    def _make_way_for_provision(self, opened: OpenRun, observed: RunObservation) -> None:
        any_attempt_started = observed.seen.any_attempt_started
        if any_attempt_started and observed.step in (NextStep.WATCH, NextStep.HOLD):
            return
        run = observed.run
        if observed.step != NextStep.DONE:
            refuse_a_live_run(observed)
            detail = "`provision` took its place before it had started"
            run = close(observed.seen, RunState.CANCELLED, detail, self._caller.clock.now()).run
        if not self._is_preview:
            record_end(opened, run)
        opened.run = run

    def _beside_other_runs(self, inputs: Inputs, run: RunHistory | None) -> Inputs:
        """No step is run again under a run that the state does not know, nor on a machine that waits for one."""
        claim = self._context.stores.with_what_is_known_here(self._state).may_have_guests and self._state.claim
        if not claim:
            return inputs
        lingers = run and run.finished and run.is_on(claim) and not run.keep
        guests = (
            it for it in runs_of(self._context, self._state) if it.is_guest and it.is_on(claim) and not it.finished
        )
        if lingers or any(self._is_live(guest) for guest in guests):
            return replace(inputs, payload=replace(inputs.payload, as_saved=True))
        return inputs

    def _is_live(self, run: RunHistory) -> bool:
        with suppress(GpuladderError), OpenRun(self._context, run) as opened:
            return opened.observe().step in (NextStep.WATCH, NextStep.START)
        return True

    def _plan(self, run: RunHistory, inputs: Inputs, overrides: Overrides, start: bool) -> UpPlan:
        inputs = inputs.fetching(run.inputs, inputs.payload.input_sources)
        request, options = inputs.request, inputs.store.options if inputs.store else {}
        changes = {"lost": run.lost, "retired": run.retired, "only_for_run": not run.keep}
        if run.claim:
            # Should it go between this look and the walk, it may have finished. The next look tells.
            changes["settings_error"] = f"{run.claim.name} has gone just now, so nothing was rented. Run this again."
        elif run.life_start:
            changes["life_start"] = run.life_start
        secrets = RunSecrets.of(request.settings, inputs.has_settings, inputs.payload, options, overrides)
        code = (
            self._context.stores.files_here(run.id).code_folder if run.recoveries or request.settings.job.sync else None
        )
        store = inputs.store and replace(inputs.store, has_conditional_writes=run.results_has_conditional_writes)
        inputs = replace(inputs, request=request.model_copy(update=changes), store=store)
        plan = RunPlan(run, secrets.model_dump_json(by_alias=True), start, code)
        return UpPlan(inputs, plan, needs_machine=True, overrides=overrides)

    def _inputs(self, saved: RunSecrets | None, settings: Settings, from_here: bool) -> Inputs:
        url = settings.job.results
        store = store_access(url, saved.store_options) if url and saved else None
        if saved and not from_here:
            check_agent()
            source = source_of(settings, saved.payload, self._project.folder)
            request = request_for(self._stack, settings, os.environ, source=source, instructions=Instructions())
            return Inputs(request, saved.payload, saved.has_settings, store)
        inputs = self._local_inputs(settings)
        # A key may have been rotated since. A clone that has none goes on with what the run was given.
        try:
            store = results_access(self._project, settings, url) if url else None
        except GpuladderError:
            if not saved:
                raise
        payload = inputs.payload
        if saved and payload.env is None:
            payload = replace(payload, env=saved.payload.env)
        return replace(inputs, payload=payload, store=store)

    def _local_inputs(self, settings: Settings, *, may_rent: bool = True) -> Inputs:
        instructions = self._instructions if may_rent else self._instructions.model_copy(update={"keep_machine": True})
        has_settings = bool(stack_config(self._project.folder, self._stack))
        return inputs_from(self._stack, settings, self._project.folder, instructions, has_settings)

    def _decide(self, opened: OpenRun, run: RunHistory) -> RunHistory:
        if self._is_preview:
            opened.run = run
        else:
            opened.decide(run)
        return opened.run

    def _settings_with(self, changes: Mapping[str, Any]) -> Settings:
        team = self._project.config() if None in changes.values() else {}
        config = {**self._config, **{key: team.get(key) if value is None else value for key, value in changes.items()}}
        given = {key: value for key, value in config.items() if value is not None}
        return settings_for(self._stack, given, self._project.folder, self._instructions)

    def _without_machine(self, run: RunHistory) -> dict[str, Any]:
        return self._state.last_outputs | {"ready": False, "ssh": "", "host": "", "port": 0, "runId": run.id}

    @cached_property
    def _overrides(self) -> Overrides:
        """What an earlier job has asked of the stack's machine, less whatever its settings have changed since."""
        saved = self._instructions.overrides
        if saved is None and self._state.run and self._state.run.has_overrides and self._state.lease:
            saved = self._context.backend.state(self._state.stack).overrides
        own = self._project.own(self._stack)
        return Overrides.over(own, saved.in_force(own) if saved else {})

    @cached_property
    def _state(self) -> StackState:
        listed = self._context.backend.find(self._stack)
        return self._context.backend.plain_state(listed) if listed else StackState(self._stack)


def _keep_the_heads_checkpoint(opened: OpenRun, observed: RunObservation) -> None:
    """With no `results`, a head that has outlived its workers may have the only copy, and may be about to go."""
    run, head = observed.seen, observed.live.node(0) if observed.live and observed.live.members else None
    if head and head.status == "running" and run.checkpoints and not (run.results or observed.lookup_error):
        with opened.machine(replace(observed, machine_state="running")) as remote:
            carry_home(remote, opened.files_here.folder)


def _with_sources(inputs: Inputs, sources: Mapping[str, InputSource]) -> Inputs:
    return replace(inputs, payload=replace(inputs.payload, input_sources=dict(sources)))
