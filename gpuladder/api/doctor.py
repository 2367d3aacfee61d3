"""`gpuladder doctor`: the checks that `up` makes before renting, and a look at everything else that it will need."""

import os
import re
import shutil
import subprocess
from contextlib import suppress
from functools import partial

from gpuladder.api.access import NO_SSH
from gpuladder.cli.output import Output
from gpuladder.config.envfile import for_machine
from gpuladder.config.settings import Settings
from gpuladder.config.settings_file import refuse_misread_values
from gpuladder.core.checks import Check, CheckWarning, Finding, run_checks
from gpuladder.core.errors import CloudError, CouldNotAskError, GpuladderError, SettingsError, summed_up
from gpuladder.core.gpus import FAMILY_METRIC, card_named, quota_metric
from gpuladder.core.names import StackName
from gpuladder.core.records import Site
from gpuladder.engine.backend import Backend
from gpuladder.engine.binary import find_engine
from gpuladder.engine.passphrase import check_passphrase
from gpuladder.engine.project import Project, find_project
from gpuladder.lanes.checks import site_checks, source_checks, twin_checks
from gpuladder.lanes.gcp.compute import Compute
from gpuladder.lanes.gcp.credentials import FOR_THE_REAPER, Tokens
from gpuladder.lanes.gcp.quota import shortfalls
from gpuladder.lanes.ladder import plan, sites_of
from gpuladder.lanes.opened import Lanes
from gpuladder.local.payload import check_agent, read_env, read_payload, source_of

OLDEST_ENGINE = (3, 125)


def doctor(name: StackName | None, out: Output) -> None:
    project, stack = find_project(), name.stack if name else None
    backend = Backend(project)
    findings = run_checks(
        [Check("engine", _engine), Check("ssh", _ssh), Check("settings", partial(_settings, project, stack))]
    )
    passed = {finding.check.name for finding in findings if not finding.refusal}
    checks = []
    if "engine" in passed:
        checks += [
            Check("backend", partial(_backend, backend)),
            Check("passphrase", partial(check_passphrase, backend, stack), "backend"),
        ]
    if "settings" in passed:
        settings, lanes = project.settings(stack), Lanes(out)
        checks += _checks_of(project, settings, lanes)
        # Where the backend or the lanes are at fault, their own checks say so.
        with suppress(GpuladderError):
            if stack and "engine" in passed:
                sites = sites_of(settings, os.environ)
                checks += twin_checks(stack, settings.owner, backend.token_of(stack), sites, lanes)
    findings += run_checks(checks)
    # Where a site itself failed, all that was asked of it failed for the same reason.
    broken = {finding.check.name for finding in findings if finding.refusal}
    _report([finding for finding in findings if finding.check.site not in broken], out)


def _checks_of(project: Project, settings: Settings, lanes: Lanes) -> list[Check]:
    try:
        sites = sites_of(settings, os.environ)
        checks = [Check("lanes", lambda: ", ".join(site.key for site in sites))]
    except GpuladderError as error:
        sites, checks = (), [Check("lanes", partial(_refuse, error))]
    for site in sites:
        checks.append(Check(site.key, partial(_site, site, settings, lanes)))
        checks += site_checks(site, plan(settings, sites), settings, lanes)
        if site.lane == "gcp":
            checks.append(Check("GPU quota", partial(_quota, site, settings, lanes), site.key))
            checks.append(Check("Google credentials", _google_credentials, site.key))
    checks.append(Check(".env", partial(_env, project, settings)))
    if settings.repo is None and settings.repo_auth != "upload":
        return [*checks, Check("repository", lambda: "no `repo` is set, so nothing is checked out")]
    try:
        source = source_of(settings, read_payload(settings, project.folder), project.folder)
    except GpuladderError as error:
        return [*checks, Check("repository", partial(_refuse, error))]
    return checks + source_checks(settings, source, lanes)


def _report(findings: list[Finding], out: Output) -> None:
    for finding in [] if out.as_json else findings:
        verdict, style = ("FAILED", "red") if finding.refusal else ("warn", "yellow") if finding.warning else ("ok", "")
        out.say(f"{verdict:6} {finding.check.name}: {finding.detail}", style)
    rows = [
        {"check": it.check.name, "ok": not it.refusal, "warning": it.warning, "detail": it.detail} for it in findings
    ]
    failed = {finding.check.name: finding.refusal for finding in findings if finding.refusal}
    out.report({"ok": not failed, "checks": rows}, failure=summed_up(f"To fix: {', '.join(failed)}.", failed.values()))


def _refuse(error: GpuladderError) -> str:
    raise error


def _engine() -> str:
    version = subprocess.run([find_engine(), "version"], capture_output=True, text=True, check=False).stdout.strip()
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST_ENGINE:
        raise SettingsError(f"Pulumi {version} is too old. Install 3.125 or later.")
    return f"Pulumi {version}" + ("" if shutil.which("pulumi") else f"; for plain `pulumi`, link {find_engine()}")


def _settings(project: Project, stack: str | None) -> str:
    refuse_misread_values(project.folder, stack)
    return f"intent {project.settings(stack).intent}"


def _backend(backend: Backend) -> str:
    return f"{backend.url}, {len(backend.names())} stacks"


def _ssh() -> str:
    if not (path := shutil.which("ssh")):
        raise SettingsError(NO_SSH)
    check_agent()
    return path


def _site(site: Site, settings: Settings, lanes: Lanes) -> str:
    lane = lanes(site)
    rungs = [rung for rung in plan(settings, (site,)) if rung.site == site.key and not rung.skip]
    try:
        lane.find(None)
        notes = [lane.survey(rung, settings)[1] for rung in rungs]
    except CouldNotAskError as error:
        # Here the question is whether the site answers, so silence is a no.
        raise CloudError(str(error)) from None
    return "; ".join(["the credentials work", *notes[:1]])


def _quota(site: Site, settings: Settings, lanes: Lanes) -> str:
    rungs = [rung for rung in plan(settings, (site,)) if rung.site == site.key and not rung.skip]
    short = shortfalls(Compute(site.access["project"], lanes.clock), rungs, settings.gcp_disk_gb)
    detail = "; ".join(f"{rung} lacks {what}" for rung, what in short.items())
    if rungs and len(short) == len(rungs):
        raise CloudError(f"{detail}. Ask for more on the project's Quotas page, or set other `gcpZones`.")
    unlisted = [
        rung.name for rung in rungs if quota_metric(card_named(rung.gpu_type), rung.options["model"]) == FAMILY_METRIC
    ]
    notes = [detail, f"Google does not list the GPU quota of {', '.join(unlisted)}" if unlisted else ""]
    return "; ".join(filter(None, [f"{len(rungs) - len(short)} of {len(rungs)} rungs have room", *notes]))


def _google_credentials() -> str:
    if Tokens().expire():
        raise CheckWarning(f"they are a person's login or a bare token, and will expire. {FOR_THE_REAPER}")
    return "they renew themselves"


def _env(project: Project, settings: Settings) -> str:
    written = read_env(settings, project.folder)
    sent = for_machine(written or {}, os.environ, git_token=settings.repo_auth == "token")
    if missing := [name for name in settings.required_env if not sent.get(name)]:
        raise SettingsError(f"`requiredEnv` names {', '.join(missing)}. Set that in {settings.env_file}.")
    if written is None:
        return "there is none, and none is required"
    held = sorted(written.keys() - sent.keys())
    return f"{len(sent)} variables" + (f"; kept from the machine: {', '.join(held)}" if held else "")
