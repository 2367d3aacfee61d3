"""Running SLURM's commands on a login node."""

import shlex
from collections.abc import Callable
from operator import not_
from pathlib import Path
from typing import TypeVar

from tenacity import (
    Retrying,
    retry_base,
    retry_if_exception_type,
    retry_if_result,
    stop_after_attempt,
    wait_incrementing,
)

from gpuladder.core.caller import Caller
from gpuladder.core.errors import CloudError, CouldNotAskError
from gpuladder.core.records import Address, Site
from gpuladder.lanes.slurm.shared_calls import SharedCalls
from gpuladder.remote.openssh import Result
from gpuladder.remote.shell import script
from gpuladder.remote.site_login import SiteLogin

T = TypeVar("T")

_TRIES = 3
_PAUSE_SECONDS = 0.5


class LoginNode:
    def __init__(self, site: Site, caller: Caller) -> None:
        access, self._caller = site.access, caller
        address = Address(
            host=access["host"],
            port=int(access["port"] or 0),
            user=access["user"],
            key_file=access["key"],
            host_key=access["hostKey"] or None,
            own_ssh=True,
        )
        # One login serves the whole run, since clusters limit their rate.
        self.login = SiteLogin(address, site.identity, caller)
        self.address = self.login.address
        self._shared: SharedCalls[Result] = SharedCalls()

    def run(self, *words: str, stdin: str = "", folder: str | None = None) -> Result:
        values = {"command": shlex.join(words), "input": stdin, "folder": folder}
        return self.login.run(script(Path(__file__).with_name("command.sh"), values))

    def run_shared(self, *words: str) -> Result:
        """For what a group's members all ask at once. One login carries only ten commands at a time."""
        return self._shared.answer(words, lambda: self.run(*words))

    def read(self, parse: Callable[[str], T], *words: str) -> T:
        """For a command that changes nothing, and so can be tried again."""

        def once() -> T:
            result = self.run(*words)
            if result.status == 0:
                return parse(result.output)
            if result.status == 127 or "not found" in result.output:
                raise CloudError(f"On {self.address.host}: {result.output}. Check its entry in `clusters`.")
            raise CouldNotAskError(f"{words[0]} failed: {result.output[:200]}")

        try:
            return self._retrying(_TRIES, retry_if_exception_type(CouldNotAskError))(once)
        except CouldNotAskError as error:
            # Never the subclass OutcomeUnknownError, since the command changes nothing.
            raise CouldNotAskError(str(error)) from None

    def retry_if_empty(self, ask: Callable[[], T], tries: int = _TRIES) -> T:
        """Asks again while the answer is empty or None, and returns the last answer."""
        return self._retrying(tries, retry_if_result(not_))(ask)

    def _retrying(self, tries: int, retry: retry_base) -> Retrying:
        return Retrying(
            retry=retry,
            stop=stop_after_attempt(tries),
            wait=wait_incrementing(_PAUSE_SECONDS, _PAUSE_SECONDS),
            before=lambda _: self._caller.cancellation.raise_if_cancelled(),
            sleep=self._caller.sleep,
            # After the last try, its own answer or error stands.
            retry_error_callback=lambda state: state.outcome and state.outcome.result(),
        )
