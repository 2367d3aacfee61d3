"""A machine that its owner already has under a stack's name, though the state at hand does not know of it."""

from gpuladder.core.errors import SettingsError
from gpuladder.core.lane import Lane
from gpuladder.core.names import as_label, parse_stack
from gpuladder.core.records import Machine

# The id of the machine that a new lease is to take over.
ADOPT_VARIABLE = "GPULADDER_ADOPT"


def twins_on(lane: Lane, stack: str, owner: str, token: str = "") -> list[Machine]:
    """A name and an owner are reason enough to rent nothing. They are never a reason to touch a machine."""
    return [
        machine
        for machine in lane.find(None)
        if (marker := machine.marker)
        and (marker.stack, as_label(marker.owner)) == (stack, as_label(owner))
        and marker.token != token
    ]


def refuse_twins(twins: list[Machine]) -> None:
    for twin in twins:
        assert twin.marker is not None
        name = parse_stack(twin.marker.stack)
        raise SettingsError(
            f"{twin.marker.owner} already has {twin.label}, which is {twin.status} and still bills, under another "
            "lease. It is untouched, and nothing was rented.\n"
            "  If its stack is in another backend or project, go there (`pulumi whoami -v` names this backend).\n"
            f"  If its state is lost, adopt it: gpuladder provision {name.short} --adopt {twin.id}\n"
            f"  To delete it and its disk: gpuladder reap --delete {twin.id}\n"
            f"  For a second machine, use a stack such as {name.stack}-b. If it is someone else's, set `owner`."
        )
