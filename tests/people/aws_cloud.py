"""AWS in memory: a machine can only power off into a stop, and only AWS starts one that it has interrupted."""

from gpuladder.core.errors import TryElsewhereError
from gpuladder.lanes.aws.instances import INTERRUPTED, option_of
from gpuladder.lanes.aws.lane import AwsLane
from tests.people.fake_cloud import Market

BY_A_USER, BY_ITSELF = "Client.UserInitiatedShutdown", "Client.InstanceInitiatedShutdown"


class AwsCloud(Market):
    # The lane's own reading of a stop.
    why_stopped, last_words = AwsLane.why_stopped, AwsLane.last_words

    def _words(self, machine):
        return self.rented[machine.id].words if self.words_arrive and machine.id in self.rented else {}

    def resume(self, machine, claim, cap):
        if not self._can_start(machine.id):
            raise TryElsewhereError("no-capacity", "its zone has no room")
        super().resume(machine, claim, cap)

    def from_the_console(self, machine_id, status):
        is_stopped = self.rented[machine_id].shown.status == "stopped"
        if not is_stopped if status == "stopped" else status == "running" and self._can_start(machine_id):
            self.set_status(machine_id, status)

    def set_status(self, machine_id, status):
        super().set_status(machine_id, status)
        if machine_id in self.rented:
            self._give_reason(machine_id, BY_A_USER if status == "stopped" else "")
            self.change(machine_id, words={"cause": "asked"} if self.rented[machine_id].is_spot else {})

    def interrupt(self, machine_id):
        super().interrupt(machine_id)
        self._give_reason(machine_id, INTERRUPTED)

    def start_unasked(self, machine_id):
        """The rule of lanes/aws/user_data.sh."""
        super().start_unasked(machine_id)
        super().interrupt(machine_id)
        self._power_off_with(machine_id, {"cause": "preempted"})

    def stop_itself(self, machine_id, has_work):
        super().stop_itself(machine_id, has_work)
        self._power_off_with(machine_id, self.rented[machine_id].words | {"work": "yes" if has_work else "no"})

    def _power_off_with(self, machine_id, words):
        self._give_reason(machine_id, BY_ITSELF)
        self.change(machine_id, words=words)

    def _can_start(self, machine_id):
        held = self.rented.get(machine_id)
        return self.has_stock and not (held and option_of(held.shown, "reason") == INTERRUPTED)

    def _give_reason(self, machine_id, reason):
        held = self.rented[machine_id]
        options = {"reason": reason, "spotRequest": "sir-1" if held.is_spot else ""}
        self.change(machine_id, shown=held.shown.model_copy(update={"options": options}))
