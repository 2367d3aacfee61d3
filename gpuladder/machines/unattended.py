"""A group that cannot end itself is rented only where something else will end it: a timer, or a client that stays."""

from pathlib import Path

from gpuladder.core.records import Claim
from gpuladder.engine.login import backend_url
from gpuladder.lanes.ladder import Request
from gpuladder.lanes.registry import all_specs, spec_of

HOW_TO_GET_A_TIMER = "Run `gpuladder timer install`, and wait until `gpuladder timer status` says that it has worked"


def why_no_reaper(project: Path) -> str | None:
    from gpuladder.local.timer import ProjectTimer

    credentials = [name for spec in all_specs().values() if spec.groups_need_reaper for name in spec.credentials]
    return ProjectTimer(project).why_not_seen_to_work(backend_url(project), credentials)


def without_unattended_groups(request: Request, project: Path, *, is_attended: bool) -> Request:
    """The request, with a reason on each rung whose group nothing would end."""
    at_risk = [it for it in request.rungs if it.nodes and not it.skip and spec_of(it.lane).groups_need_reaper]
    if not at_risk or (is_attended and request.only_for_run) or not (why := why_no_reaper(project)):
        return request
    reason = f"its cluster cannot end itself, and {why}"
    rungs = tuple(it.model_copy(update={"skip": reason}) if it in at_risk else it for it in request.rungs)
    advice = f"{HOW_TO_GET_A_TIMER}. Without one, only an attached `gpuladder run` may rent a cluster."
    return request.model_copy(update={"rungs": rungs, "why_empty": " ".join(filter(None, [request.why_empty, advice]))})


def who_ends(claim: Claim, project: Path) -> str:
    """What the user is told of such a group, once it is rented."""
    cannot = f"{claim.name} can neither stop nor end itself"
    if not (why := why_no_reaper(project)):
        return f"{cannot}. Unless a command does, this computer's timer ends it, so keep this computer on."
    return (
        f"{cannot}, and {why}. So this command cannot detach: Ctrl-C cancels the run, saves it and ends the cluster. "
        "If it is killed or this computer sleeps, the cluster bills until `gpuladder reap` or `terminate`."
    )
