"""A run as its settings describe it: its first record, and what a machine's agent is told of an attempt."""

import hashlib
import math
from collections.abc import Sequence
from pathlib import Path

from gpuladder.agent.assignment import Assignment, Preparation
from gpuladder.config.envfile import as_masks
from gpuladder.core.budget import paid_time
from gpuladder.core.errors import SettingsError
from gpuladder.core.expiry import expiry_of, rfc3339
from gpuladder.core.input_settings import shown
from gpuladder.core.job import Job
from gpuladder.core.job_keys import Parts
from gpuladder.core.job_settings import JobSettings
from gpuladder.core.names import new_id
from gpuladder.core.node_choice import refuse_a_lingering_group
from gpuladder.core.options import keys_of
from gpuladder.core.pinned_inputs import InputKind, PinnedInput
from gpuladder.core.policy import Policy
from gpuladder.core.records import Claim
from gpuladder.core.reporter import Reporter
from gpuladder.core.run_history import InMake, RunHistory
from gpuladder.lanes.registry import spec_of
from gpuladder.lanes.settings import Settings
from gpuladder.lanes.traffic import traffic_budget, traffic_price
from gpuladder.lanes.trust import needs_of_inputs, payload_for, require_trust
from gpuladder.local.payload import Payload, folder_of
from gpuladder.local.repository_check import check_snapshot
from gpuladder.machines.context import Context
from gpuladder.machines.step_values import (
    credentials_values,
    masks_of,
    needs_an_engine,
    preflight_values,
    settings_of_node,
    setup_values,
)
from gpuladder.remote.steps import step_script
from gpuladder.runs.identity import made_of
from gpuladder.runs.inputs.delivering import order_for
from gpuladder.runs.variables import refuse_a_credential_in_the_command, split_variables
from gpuladder.store.access import StoreAccess

# While a run lasts, its own settings and those that choose its code stay as they were when it began.
FIXED_KEYS = (
    *(key for key in keys_of(JobSettings) if key not in (*keys_of(Policy), "keep")),
    *("repo", "ref", "repoAuth", "uploadFrom", "image", "apt", "python", "install", "setup", "bootstrap", "skipChecks"),
    "pins",
)


def key_of(settings: Settings) -> str:
    inputs = sorted((path, shown(source)) for path, source in settings.job.inputs.items())
    described = settings.job.run, sorted(settings.job.env.items()), settings.job.run_tag, *inputs
    described += (settings.job.cluster,) if settings.job.cluster else ()
    return hashlib.sha256(repr(described).encode()).hexdigest()[:16]


def check_new_run(settings: Settings, reporter: Reporter) -> None:
    """Refuses what is wrong with the run itself, before anything is saved or rented for it."""
    if not settings.bootstrap:
        raise SettingsError("A run needs a bootstrapped machine. Remove `bootstrap: false`, or --no-bootstrap.")
    refuse_a_credential_in_the_command(settings)
    refuse_a_lingering_group(settings.nodes, settings.job.linger_seconds)
    if settings.job.snapshot and "repository" not in settings.skip_checks and (choice := check_snapshot(settings).text):
        reporter.say(choice)


def new_history(
    context: Context,
    name: str,
    code: Path,
    settings: Settings,
    inputs: Sequence[PinnedInput],
    parts: Parts | None = None,
) -> RunHistory:
    """`settings` has the run's code and the values of its secrets. A make gives the `parts` of the job's key."""
    job, now = settings.job, context.clock.now()
    run_id = new_id(now)
    return RunHistory(
        id=run_id,
        project=context.stores.project_id,
        owner=settings.owner,
        name=name,
        job=_job_on_record(context, name, code, settings),
        made_of=parts or made_of(settings, context.project.folder, run_id, inputs),
        inputs=tuple(inputs),
        snapshot=job.snapshot,
        subfolder=_subfolder(settings),
        secrets=tuple(sorted(split_variables(settings)[1])),
        created=now,
        results=job.results,
        env_file=settings.env_file if job.results and settings.was_given("envFile") else "",
        outputs=job.outputs,
        default_outputs=not job.outputs,
        checkpoints=job.checkpoints,
        recoveries=job.recoveries,
        max_seconds=job.max_hours and job.max_hours * 3600,
        folder=folder_of(settings),
        keep=job.keep,
        linger_seconds=job.linger_seconds,
    )


def expiry_warning(settings: Settings, claim: Claim | None, now: float) -> str | None:
    expires = expiry_of(claim.marker.life_start if claim else int(now), settings)
    if settings.job.max_hours is None or now + settings.job.max_hours * 3600 <= expires:
        return None
    days = math.ceil((settings.ttl_days + (now + settings.job.max_hours * 3600 - expires) / 86400) * 100 + 1) / 100
    return (
        f"`maxHours` ({settings.job.max_hours:g}) outlasts the machine, which expires at {rfc3339(expires)}. "
        f"The run is ended and saved then. To give it all its time, set `ttlDays` (--ttl-days) to {days:g} or more."
    )


def assignment_for(
    run: RunHistory, settings: Settings, payload: Payload, store: StoreAccess | None, rank: int = 0
) -> Assignment:
    """For a run that has its machine, or for one node of its group. It gets all the GPUs."""
    settings = settings_of_node(settings, rank)
    job, claim, first = settings.job, run.claim, run.record if run.any_attempt_started else None
    assert job.run is not None
    assert claim is not None
    require_trust(
        claim, settings, needs_of_inputs(payload.input_sources, settings, store.options.values() if store else ())
    )
    payload = payload_for(claim, settings, payload)
    key = [value for name, value in (store.options if store else {}).items() if "access_key" in name or name == "token"]
    variables, hidden = split_variables(settings)
    # A rerun knows what an earlier run has downloaded.
    hashes = {pin.path: pin.sha256 for pin in run.inputs if pin.kind == InputKind.WEB and pin.sha256}
    hashes |= run.record.input_hashes if run.record else {}
    node = claim.of_member(claim.machine.node(rank) or claim.machine)
    make = run.make or InMake(id="", job="", is_packed=False)
    return Assignment(
        run_id=run.id,
        name=claim.name.removesuffix(claim.marker.stack) + run.name,
        attempt=run.attempt,
        last_attempt=run.recoveries + 1,
        command=job.run,
        store_prefix=run.store_prefix,
        is_bootstrapped=not run.is_guest,
        preparation=_preparation(run, node, settings, payload),
        has_own_folder=not run.keep,
        gpus=make.gpus or claim.rung.gpu_count,
        machine_gpus=claim.rung.gpu_count,
        linger_seconds=run.linger_seconds,
        cluster=job.cluster or "",
        is_in_an_image=needs_an_engine(claim),
        subfolder=_subfolder(settings),
        env=variables,
        secrets=hidden,
        inputs=order_for(run.inputs, payload.input_sources, node, store, payload.env or {}, hashes),
        mounts=list(make.mounts),
        awaited=make.awaited,
        outputs=list(run.outputs),
        default_outputs=run.default_outputs,
        cannot_stop=make.is_packed or claim.machine.stop_erases or not spec_of(claim.site.lane).can_stop,
        checkpoints=list(run.checkpoints),
        metrics=list(job.metrics),
        checkpoint_seconds=(job.checkpoint_minutes or 10) * 60,
        store=store,
        is_synced=bool(job.snapshot),
        commit=first.commit if first else "",
        started_at=first.started_at if first else None,
        earlier_runs=dict(make.earlier_runs),
        max_seconds=run.max_seconds,
        paid_until=claim.marker.expires if claim.marker.cutoff and (make.is_packed or not run.keep) else None,
        paid_seconds=make.most_seconds or _paid_seconds(run, claim, settings),
        stall_seconds=job.stall_minutes and job.stall_minutes * 60,
        kill_after_seconds=job.kill_after_seconds,
        notice_pause_seconds=_notice_pause(claim, settings),
        patience_seconds=settings.grace_minutes * 30,
        retry_on=list(job.retry_on),
        notify=job.notify or "",
        masks=as_masks(*key, *hidden.values()).splitlines(),
        hidden_variables=list(settings.credential_variables()),
        machine={
            "name": claim.name,
            "id": claim.machine.id,
            "lane": claim.site.lane,
            "rung": claim.rung.name,
            "gpuType": claim.rung.gpu_type,
            "gpuCount": claim.rung.gpu_count,
            "costPerHour": claim.cost_per_hour,
            **({"nodes": claim.rung.nodes, "interconnect": claim.machine.interconnect} if claim.rung.nodes else {}),
        },
        image=run.image,
        earlier_cost=sum(lost.dollars for lost in run.lost),
        cost_per_hour=claim.cost_per_hour,
        billed_from=run.billed_from,
        traffic_price=traffic_price(claim, store),
        traffic_budget=traffic_budget(claim, settings),
    )


def _notice_pause(claim: Claim, settings: Settings) -> float:
    allowed = spec_of(claim.site.lane).notice_pause_seconds
    return min(allowed, settings.job.kill_after_seconds) if settings.was_given("killAfterSeconds") else allowed


def _paid_seconds(run: RunHistory, claim: Claim, settings: Settings) -> float | None:
    """A machine that was there before the run does not end with the run's `maxCost`, so its agent ends the run."""
    if not (run.job and run.job.max_cost and claim.price_with_disk):
        return None
    left = run.job.max_cost - sum(lost.dollars for lost in run.lost)
    return max(1, paid_time(left, claim.price_with_disk + claim.rung.traffic_price, settings).work)


def _preparation(run: RunHistory, claim: Claim, settings: Settings, payload: Payload) -> Preparation:
    def script(step: str, values: dict[str, object], masks: str = "") -> str:
        return step_script(step, values, settings.step_minutes * 60, f"The step {step} failed.", masks)

    clone: dict[str, object] = {
        "auth": settings.repo_auth,
        "url": settings.repo,
        "repo": settings.repo,
        "ref": settings.ref,
    }
    clone |= {"request": run.id, "for_run": run.id} | dict.fromkeys(("known_hosts", "commit", "branch"))
    checks = preflight_values(claim, settings) | {"start_seconds": math.ceil(settings.step_minutes * 30)}
    return Preparation(
        credentials=script("credentials", credentials_values(settings, payload, claim.name), masks_of(payload)),
        checkout=script("checkout", clone) if run.is_guest and settings.repo and not settings.job.snapshot else "",
        setup=script("setup", setup_values(claim, settings)),
        preflight=script("preflight", checks),
        setup_command=settings.setup or "",
        install_file=settings.install or "",
    )


def _job_on_record(context: Context, name: str, code: Path, settings: Settings) -> Job:
    """It is saved in clear, so it has no secret's value, and no shell line that may hold one."""
    variables, hidden = split_variables(settings)
    encrypted = context.project.encrypted_in(name, "runEnv")
    given = settings.model_dump(mode="json", by_alias=True, exclude_unset=True)
    given = {key: value for key, value in given.items() if key not in ("notify", "setup") and value is not None}
    given["runEnv"] = {key: value for key, value in variables.items() if key not in encrypted}
    given["inputs"] = {path: shown(source) for path, source in settings.job.inputs.items()}
    return Job.from_settings(name, code.absolute(), given | {"secrets": sorted({*hidden, *encrypted})})


def _subfolder(settings: Settings) -> str:
    return "" if settings.job.subfolder == "." else settings.job.subfolder
