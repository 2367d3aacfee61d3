import signal

import pytest
from pulumi import automation

from gpuladder.engine.operations import _waiting_for_the_engine_on_interrupt
from gpuladder.local.caller import caller_here


def test_a_second_ctrl_c_in_the_middle_of_the_answer_to_the_first_writes_nothing():
    lines = []

    def write(event):
        lines.append(event.line)
        if len(lines) == 1:
            signal.raise_signal(signal.SIGINT)

    with _waiting_for_the_engine_on_interrupt(caller_here(write)):
        signal.raise_signal(signal.SIGINT)

    (line,) = lines
    assert "Press Ctrl-C again" in line


@pytest.mark.parametrize(("presses", "raised"), [(0, automation.CommandError), (1, KeyboardInterrupt)])
def test_an_engine_that_fails_after_one_ctrl_c_was_interrupted_and_may_have_rented(presses, raised):
    lines = []

    def run_the_engine():
        with _waiting_for_the_engine_on_interrupt(caller_here(lambda event: lines.append(event.line))):
            for _ in range(presses):
                signal.raise_signal(signal.SIGINT)
            raise automation.CommandError(automation.CommandResult("", "error: update canceled", 255))

    with pytest.raises(raised):
        run_the_engine()
    assert sum("may be billing" in line for line in lines) == presses
