"""`gpuladder doctor`: everything that can be checked without renting."""

import os
import re
import shutil
import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path

from cli.access import NO_SSH
from cli.backend import Backend
from cli.engine import find_engine
from cli.output import Output
from cli.project import Project, find_project
from components.payload import check_agent, read_env, read_payload
from ladder.config import nearest
from ladder.envfile import for_machine, token_in
from ladder.errors import CloudError, GpuladderError, SettingsError
from ladder.names import StackName
from ladder.records import Site
from ladder.rungs import plan, sites_of
from ladder.settings import Settings
from providers import local_git
from providers.gce.compute import Compute
from providers.gce.quota import shortfalls
from providers.github import GitHub
from providers.lanes import Lanes

OLDEST_ENGINE = (3, 125)


def doctor(name: StackName | None, out: Output) -> None:
    project, lanes = find_project(), Lanes(out)
    stack = name.stack if name else None
    results: list[dict[str, object]] = []

    def check(what: str, probe: Callable[[], str]) -> bool:
        try:
            ok, detail = True, probe()
        except GpuladderError as error:
            ok, detail = False, str(error)
        results.append({"check": what, "ok": ok, "detail": detail})
        if not out.as_json:
            out.say(f"{'ok    ' if ok else 'FAILED'} {what}: {detail}", "" if ok else "red")
        return ok

    if check("engine", _engine):
        check("backend", partial(_backend, project))
    check("ssh", _ssh)
    if check("settings", lambda: f"intent {project.settings(stack).intent}"):
        settings = project.settings(stack)
        if check("lanes", lambda: ", ".join(site.key for site in sites_of(settings, os.environ))):
            for site in sites_of(settings, os.environ):
                if check(site.key, partial(_site, site, settings, lanes)) and site.lane == "gcp":
                    check("GPU quota", partial(_quota, site, settings, lanes))
        check(".env", partial(_env, project, settings))
        check("repository", partial(_repository, project, settings, out))
    failed = [str(result["check"]) for result in results if not result["ok"]]
    out.report({"ok": not failed, "checks": results})
    if failed:
        raise GpuladderError(f"To fix: {', '.join(failed)}.")


def _engine() -> str:
    version = subprocess.run([find_engine(), "version"], capture_output=True, text=True, check=False).stdout.strip()
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST_ENGINE:
        raise SettingsError(f"Pulumi {version} is too old. Install 3.125 or later.")
    return f"Pulumi {version}" + ("" if shutil.which("pulumi") else f"; for plain `pulumi`, link {find_engine()}")


def _backend(project: Project) -> str:
    backend = Backend(project)
    try:
        count = len(backend.names())
    except SettingsError as error:
        raise SettingsError(f"{error} Run `pulumi login`, or `pulumi login --local`.") from None
    passphrases = {"PULUMI_CONFIG_PASSPHRASE", "PULUMI_CONFIG_PASSPHRASE_FILE"}
    if not backend.url.startswith("https://") and not passphrases & os.environ.keys():
        raise SettingsError("This backend encrypts secrets with a passphrase. Export PULUMI_CONFIG_PASSPHRASE.")
    return f"{backend.url}, {count} stacks"


def _ssh() -> str:
    if not (path := shutil.which("ssh")):
        raise SettingsError(NO_SSH)
    check_agent()
    return path


def _site(site: Site, settings: Settings, lanes: Lanes) -> str:
    lane = lanes(site)
    lane.find(None)
    notes = [
        lane.survey(rung, settings)[1] for rung in plan(settings, (site,)) if rung.site == site.key and not rung.skip
    ]
    return "; ".join(["the credentials work", *notes[:1]])


def _quota(site: Site, settings: Settings, lanes: Lanes) -> str:
    rungs = [rung for rung in plan(settings, (site,)) if rung.site == site.key and not rung.skip]
    short = shortfalls(Compute(site.access["project"], lanes.clock), rungs)
    detail = "; ".join(f"{rung} lacks {what}" for rung, what in short.items())
    if rungs and len(short) == len(rungs):
        raise CloudError(f"{detail}. Ask for more on the project's Quotas page, or set other `gcpZones`.")
    return f"{len(rungs) - len(short)} of {len(rungs)} rungs have room" + (f"; {detail}" if detail else "")


def _env(project: Project, settings: Settings) -> str:
    written = read_env(settings, project.folder)
    sent = for_machine(written or {}, os.environ, git_token=settings.repo_auth == "token")
    if missing := [name for name in settings.required_env if not sent.get(name)]:
        raise SettingsError(f"`requiredEnv` names {', '.join(missing)}. Set that in {settings.env_file}.")
    if written is None:
        return "there is none, and none is required"
    held = sorted(written.keys() - sent.keys())
    return f"{len(sent)} variables" + (f"; kept from the machine: {', '.join(held)}" if held else "")


def _repository(project: Project, settings: Settings, out: Output) -> str:
    if settings.repo_auth == "upload":
        commit, _ = local_git.resolve(str(project.folder / Path(settings.upload_from).expanduser()), settings.ref)
        return f"would upload {commit[:12]}"
    if settings.repo is None:
        return "no `repo` is set, so nothing is checked out"
    if settings.repo_auth == "deploy-key":
        GitHub(settings.repo, out).keys("")
    refs = local_git.remote_refs(settings.repo, token_in(os.environ) or read_payload(settings, project.folder).token)
    ref = settings.ref or "HEAD"
    if not {ref, f"refs/heads/{ref}", f"refs/tags/{ref}"} & set(refs) and not re.fullmatch(r"[0-9a-f]{7,64}", ref):
        names = [name.split("/", 2)[-1] for name in refs]
        raise SettingsError(
            f"`ref` is {ref!r}, which {settings.repo} lacks.{nearest(ref, names)} Push it, or fix `ref`."
        )
    return f"{settings.repo} can be read"
