"""Which events get a line of their own without -v. The others are kept, for a failure to show what led to it."""

from collections import Counter, deque

from gpuladder.core.events import Event, Progress, RungTried, StepFinished, StepStarted, Transferred
from gpuladder.core.records import Attempt

_KEPT = 12
_HAS_A_MACHINE = ("claimed", "adopted", "replaced")
_IN_WORDS = {
    "quota": "no quota",
    "down": "no answer",
    "unknown": "no answer",
    "attempt-cap": "today's attempts are used up",
    "bad-host": "a machine that did not start",
    "over-price": "over `maxPrice`",
}


def is_detail(event: Event) -> bool:
    is_a_step = isinstance(event, RungTried | StepStarted | StepFinished | Transferred)
    return is_a_step or (isinstance(event, Progress) and event.is_detail)


class Details:
    def __init__(self) -> None:
        self._latest, self._has_begun = deque[str](maxlen=_KEPT), False
        # By stack and lane, the outcomes of a walk that has no machine yet.
        self._refusals: dict[str, dict[str, Counter[str]]] = {}
        self._told_of = set[str]()

    def begin(self) -> None:
        """A failure that comes before any long work, such as a bad setting, explains itself."""
        self._has_begun = True

    def keep(self, event: Event, line: str) -> list[str]:
        """Returns what is to be shown in its place: at the end of a walk, a line for each lane that was dry."""
        if isinstance(event, RungTried):
            return self._tried(event.stack, event.lane, event.attempt)
        if self._has_begun and not isinstance(event, Transferred):
            self._latest.append(line)
        return []

    def forget(self) -> None:
        """Once a line has told where the work stands, the way there needs no telling."""
        self._latest.clear()

    def before_a_failure(self) -> list[str]:
        return [*(line for stack in list(self._refusals) for line in self._dry_lanes(stack)), *self._latest]

    def _tried(self, stack: str, lane: str, attempt: Attempt) -> list[str]:
        lanes = self._refusals.setdefault(stack, {})
        if attempt.outcome in _HAS_A_MACHINE:
            lanes.pop(lane, None)
            return self._dry_lanes(stack)
        if attempt.outcome != "skipped":
            lanes.setdefault(lane, Counter())[_IN_WORDS.get(attempt.outcome, attempt.outcome.replace("-", " "))] += 1
        return []

    def _dry_lanes(self, stack: str) -> list[str]:
        """Each is told of once, however many machines a sweep asks it for."""
        from gpuladder.lanes.registry import spec_of

        new = {lane: it for lane, it in self._refusals.pop(stack).items() if lane not in self._told_of}
        self._told_of.update(new)
        return [f"No machine from {spec_of(lane).title}: {_reasons(outcomes)}." for lane, outcomes in new.items()]


def _reasons(outcomes: Counter[str]) -> str:
    return ", ".join(f"{words} in {count} tries" if count > 1 else words for words, count in outcomes.most_common())
