"""`doctor`: the checks that `up` makes before renting, and a look at everything else that it will need."""

import os
import re
import shutil
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial

from gpuladder.config.envfile import for_machine
from gpuladder.config.settings_file import refuse_misread_values
from gpuladder.core.caller import Caller
from gpuladder.core.checks import Check, CheckWarning, Finding, run_checks
from gpuladder.core.errors import (
    CloudError,
    CouldNotAskError,
    GpuladderError,
    SettingsError,
    TryElsewhereError,
    combined_error,
)
from gpuladder.core.names import StackName
from gpuladder.core.records import Rung, Site
from gpuladder.core.reports import DoctorCheck, DoctorReport
from gpuladder.core.tables import counted, span
from gpuladder.engine.backend import Backend
from gpuladder.engine.binary import engine_version, find_engine
from gpuladder.engine.passphrase import check_passphrase
from gpuladder.engine.project import ProjectFolder
from gpuladder.lanes.checks import duplicate_checks, site_checks, source_checks
from gpuladder.lanes.ladder import plan, sites_of
from gpuladder.lanes.opened import Lanes
from gpuladder.lanes.registry import spec_of
from gpuladder.lanes.settings import Settings
from gpuladder.local.payload import check_agent, read_env, read_payload, source_of
from gpuladder.local.repository_check import check_snapshot
from gpuladder.local.timer import ProjectTimer
from gpuladder.machines.context import Context
from gpuladder.machines.stores import results_access
from gpuladder.remote.openssh import find_ssh
from gpuladder.store.opening import check_store

OLDEST_ENGINE = (3, 125)


def doctor(context: Context, name: StackName | None, of_a_run: Callable[[], Settings] | None = None) -> DoctorReport:
    """`of_a_run` gives the settings that `run` would have, where the command was typed in a checkout."""
    project, backend, lanes, stack = context.project, context.backend, context.lanes, name.stack if name else None
    read_settings = cache(partial(_settings, project, stack, of_a_run))
    findings = run_checks(
        [
            Check("engine", partial(_engine, context.caller)),
            Check("ssh", _ssh),
            Check("settings", lambda: f"intent {read_settings().intent}"),
        ]
    )
    passed = {finding.check.name for finding in findings if not finding.refusal}
    checks = []
    if "engine" in passed:
        checks += [
            Check("backend", partial(_backend, backend)),
            Check("passphrase", partial(check_passphrase, backend, stack), "backend"),
        ]
    if "settings" in passed:
        settings = read_settings()
        checks += _checks_of(project, settings, lanes)
        if of_a_run and settings.job.snapshot and "repository" not in settings.skip_checks:
            checks.append(Check("dependencies", partial(_dependencies, settings)))
        if url := settings.job.results:
            checks.append(Check("results", lambda: check_store(results_access(project, settings, url))))
        # Where the backend or the lanes are at fault, their own checks say so.
        with suppress(GpuladderError):
            if stack and "engine" in passed:
                sites = sites_of(settings, os.environ)
                checks += duplicate_checks(stack, settings.owner, backend.token_of(stack), sites, lanes)
    findings += run_checks([*checks, Check("timer", partial(_timer, context))])
    # Where a site itself failed, all that was asked of it failed for the same reason.
    broken = {finding.check.name for finding in findings if finding.refusal or finding.warning}
    return _report([finding for finding in findings if finding.check.site not in broken])


def _checks_of(project: ProjectFolder, settings: Settings, lanes: Lanes) -> list[Check]:
    try:
        sites = sites_of(settings, os.environ)
        checks = [Check("lanes", lambda: ", ".join(site.key for site in sites))]
    except GpuladderError as error:
        sites, checks = (), [Check("lanes", partial(_refuse, error))]

    @cache
    def answers(key: str) -> bool:
        with suppress(GpuladderError):
            return lanes(next(site for site in sites if site.key == key)).now() > 0
        return False

    lanes.dial(sites)
    for site in sites:
        may_be_off = spec_of(site.lane).sites_come_and_go and any(answers(other.key) for other in sites)
        checks.append(Check(site.key, partial(_site, site, settings, lanes, may_be_off)))
        checks += site_checks(site, plan(settings, sites), settings, lanes)
        checks += spec_of(site.lane).doctor_checks(site, _rungs_on(site, settings), settings, lanes.caller)
    checks.append(Check(".env", partial(_env, project, settings)))
    if settings.repo is None and settings.repo_auth != "upload":
        return [*checks, Check("repository", lambda: "no `repo` is set, so nothing is checked out")]
    try:
        source = source_of(settings, read_payload(settings, project.folder), project.folder)
    except GpuladderError as error:
        return [*checks, Check("repository", partial(_refuse, error))]
    return checks + source_checks(settings, source, lanes)


def _report(findings: list[Finding]) -> DoctorReport:
    rows = (
        DoctorCheck(check=it.check.name, ok=not it.refusal, warning=it.warning, detail=it.detail) for it in findings
    )
    failed = {finding.check.name: finding.refusal for finding in findings if finding.refusal}
    report = DoctorReport(ok=not failed, checks=tuple(rows))
    if failure := combined_error(f"To fix: {', '.join(failed)}.", failed.values()):
        raise failure.with_result(report)
    return report


def _refuse(error: GpuladderError) -> str:
    raise error


def _engine(caller: Caller) -> str:
    engine, version = find_engine(caller.reporter), engine_version()
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST_ENGINE:
        raise SettingsError(f"Pulumi {version} is too old. Install 3.125 or later.")
    return f"Pulumi {version}" + ("" if shutil.which("pulumi") else f"; for plain `pulumi`, link {engine}")


def _settings(project: ProjectFolder, stack: str | None, of_a_run: Callable[[], Settings] | None) -> Settings:
    refuse_misread_values(Settings, project.folder, stack)
    return of_a_run() if of_a_run else project.settings(stack)


def _dependencies(settings: Settings) -> str:
    choice = check_snapshot(settings)
    files = ", ".join(install.paths[0] for install in choice.installs)
    return choice.text or (
        f"they are installed from {files}"
        if files
        else "none is installed before `setup`"
        if settings.setup
        else "none is installed"
    )


def _timer(context: Context) -> str:
    if not (timer := ProjectTimer(context.project.folder).status()).scheduler:
        return "there is none; with `gpuladder timer install`, lost runs recover and later jobs start by themselves"
    worked = timer.last_worked_at
    when = f"last worked {span(context.clock.now() - worked.timestamp())} ago" if worked else "has not worked yet"
    if timer.problem:
        raise CheckWarning(f"{timer.problem}; it {when}")
    return f"on {timer.scheduler}, and it {when}"


def _backend(backend: Backend) -> str:
    return f"{backend.url}, {counted(len(backend.names()), 'stack')}"


def _ssh() -> str:
    path = find_ssh()
    check_agent()
    return path


def _rungs_on(site: Site, settings: Settings) -> list[Rung]:
    return [rung for rung in plan(settings, (site,)) if rung.site == site.key and not rung.skip]


def _site(site: Site, settings: Settings, lanes: Lanes, may_be_off: bool) -> str:
    lane, rungs = lanes(site), _rungs_on(site, settings)
    try:
        lane.find(None)
        notes = [lane.quote(rung, settings)[1] for rung in rungs[:1]]
    except CouldNotAskError as error:
        # Here the question is whether the site answers, so silence is a no, unless the ladder has others to go on to.
        raise (CheckWarning if may_be_off else CloudError)(str(error)) from None
    except TryElsewhereError as refusal:
        raise CheckWarning(f"it would be passed over: {refusal}") from None
    return "; ".join(["the credentials work", *notes])


def _env(project: ProjectFolder, settings: Settings) -> str:
    written = read_env(settings, project.folder)
    sent = for_machine(
        written or {}, os.environ, settings.credential_variables(), git_token=settings.repo_auth == "token"
    )
    if missing := [name for name in settings.required_env if not sent.get(name)]:
        raise SettingsError(f"`requiredEnv` names {', '.join(missing)}. Set that in {settings.env_file}.")
    if written is None:
        return "there is none, and none is required"
    held = sorted(written.keys() - sent.keys())
    return counted(len(sent), "variable") + (f"; kept from the machine: {', '.join(held)}" if held else "")
