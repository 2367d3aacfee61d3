"""RunPod's own timer, `stopAt`. It ends a pod's GPU billing when the watchdog cannot, as when RunPod refuses the pod's
own key."""

from contextlib import suppress

from gpuladder.core.caller import Caller
from gpuladder.core.errors import CloudError, CouldNotAskError, CredentialsError, TryElsewhereError
from gpuladder.core.expiry import rfc3339
from gpuladder.core.policy import DAY
from gpuladder.core.records import Machine, Terms
from gpuladder.lanes.runpod.rest import Rest

# Beyond the grace and the guard, for the watchdog to stop a run, save it and end the pod itself.
SAVING_SECONDS = 20 * 60
# What a pod that is started again gets at least, until it is given its terms. No boot may take longer than two hours.
STARTING_SECONDS = 3 * 3600
_FAILURES = (CloudError, CredentialsError, TryElsewhereError)


def stop_time(terms: Terms, ceiling: int, now: float, *, stop_erases: bool) -> int:
    """When RunPod is to stop the pod: just after its watchdog should have. Where a stop would erase its files, the
    watchdog lets it run until the ceiling, or for a day after an extended expiry, so this waits as long."""
    due = max(ceiling, terms.expires + DAY) if stop_erases else terms.expires
    return max(due, int(now)) + terms.grace_seconds + terms.guard_seconds + SAVING_SECONDS


class StopTimer:
    """Only REST has it, whichever API made the pod."""

    def __init__(self, rest: Rest, caller: Caller) -> None:
        self._rest, self._caller = rest, caller

    def set(self, pod: Machine, wanted: int, *, is_extended: bool) -> int | None:
        """The time that the pod has afterwards. Raises only if a running pod may be left with too early a one."""
        try:
            self._rest.set_stop_time(pod.id, wanted)
        except _FAILURES as error:
            # A stopped pod gets its time when it is started.
            return self._after_failure(pod, wanted, error, is_extended) if pod.active else None
        return wanted

    def allow_start(self, pod: Machine, now: float) -> None:
        """RunPod does not say whether a start keeps the time, clears it, or obeys one that has passed. So this is
        called before a start and after it. It never keeps a pod from starting, which may be to rescue its files."""
        least = max(int(now), pod.marker.expires if pod.marker else 0) + STARTING_SECONDS
        with suppress(*_FAILURES):
            if (self._rest.stop_time(pod.id) or 0) < least:
                self._rest.set_stop_time(pod.id, least)

    def _after_failure(self, pod: Machine, wanted: int, error: Exception, is_extended: bool) -> int | None:
        held = None
        try:
            held = self._rest.stop_time(pod.id)
        except CouldNotAskError:
            if is_extended:
                raise
        except _FAILURES:
            pass
        if held is None:
            self._caller.reporter.warn(
                f"RunPod set no stop time on {pod.name} ({error}), so it relies on its watchdog to end."
            )
        elif held < wanted:
            raise CloudError(f"RunPod would not move the pod's stop time from {rfc3339(held)} ({error})")
        return held
