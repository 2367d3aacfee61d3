"""Duplicates: machines that the owner already has under this stack's name, but which this state does not know."""

from gpuladder.core.errors import SettingsError
from gpuladder.core.lane import Lane
from gpuladder.core.names import as_label, short_name
from gpuladder.core.records import Machine


def duplicates_on(lane: Lane, stack: str, owner: str, token: str = "", component: str | None = None) -> list[Machine]:
    """`token` is that of the stack's own lease, if it has one.

    A matching name and owner are reason enough to rent nothing. They are never a reason to touch a machine."""
    wanted = as_label(stack), component, as_label(owner)
    return [
        machine
        for machine in lane.find(None)
        if (marker := machine.marker)
        and (as_label(marker.stack), marker.component, as_label(marker.owner)) == wanted
        and marker.token != token
    ]


def refuse_duplicates(duplicates: list[Machine]) -> None:
    for machine in duplicates:
        marker = machine.marker
        assert marker is not None
        adopt = f"gpuladder provision {short_name(marker.stack)} --adopt {machine.id}"
        if marker.component:
            adopt = f"GPULADDER_ADOPT={machine.id} pulumi up"
        raise SettingsError(
            f"{marker.owner} already has {machine.label}, which is {machine.status} and still bills, under another "
            "lease. It is untouched, and nothing was rented.\n"
            "  If its stack is in another backend or project, go there (`pulumi whoami -v` names this backend).\n"
            f"  If its state is lost, adopt it: {adopt}\n"
            f"  To delete it and its disk: gpuladder reap --delete {machine.id}\n"
            f"  For a second machine, use a stack such as {marker.stack}-b. If it is someone else's, set `owner`.",
            machine=machine.name,
            still_bills=True,
        )
