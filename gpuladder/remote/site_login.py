"""One login, kept for a whole command, on a site that is reached by the user's own `ssh`."""

import re
import threading
from collections.abc import Mapping

from gpuladder.core.caller import Caller
from gpuladder.core.errors import CouldNotAskError, CredentialsError, OutcomeUnknownError
from gpuladder.core.expiry import clock_offset
from gpuladder.core.records import Address
from gpuladder.remote.openssh import LoginRefusedError, Result, where
from gpuladder.remote.own_ssh import OwnConnection
from gpuladder.remote.shell import for_stdin, remote_script

_FRAME = re.compile(r"<gpuladder>\n(.*)\n</gpuladder (\d+) (\d+) ([^\n]*)>", re.DOTALL)


class SiteLogin:
    def __init__(
        self, address: Address, identity: Mapping[str, str], caller: Caller, spare_seconds: float = 20
    ) -> None:
        """`identity` is what an earlier `identity()` gave, if the site has been met before."""
        self.address = address.model_copy(update={"host_key": address.host_key or identity.get("hostKey")})
        self._known_user, self._caller, self._spare_seconds = identity.get("user"), caller, spare_seconds
        self._connection: OwnConnection | None = None
        self._connecting = threading.Lock()
        # From this computer's clock to the site's, and who we are there. Both are known once it has answered.
        self._clock_offset: float | None = None
        self._user = ""

    @property
    def is_open(self) -> bool:
        return self._connection is not None and self._connection.alive

    def connect(self) -> OwnConnection:
        with self._connecting:
            if self._connection is None or not self._connection.alive:
                try:
                    self._connection = OwnConnection(self.address, self._spare_seconds)
                except LoginRefusedError as error:
                    raise CredentialsError(f"{error}.") from None
            return self._connection

    def run(self, script: str, seconds: float = 120) -> Result:
        connection, sent = self.connect(), self._caller.clock.now()
        output = connection.run("bash -s", for_stdin(remote_script("framed", {"script": script})), seconds).output
        if not (framed := _FRAME.search(output)):
            if "<gpuladder>" in output:
                raise OutcomeUnknownError(f"the answer of {self.address.host} was cut short")
            said = " ".join(output.split())[-200:]
            raise CouldNotAskError(f"the key allows no shell with bash on {self.address.host}: {said or 'no output'}")
        if self._known_user not in (None, framed[4]):
            raise CredentialsError(
                f"This stack uses {where(self.address)} as {self._known_user}, but your ssh logs in there as "
                f"{framed[4]}, whose answers prove nothing about it."
            )
        self._clock_offset, self._user = clock_offset(sent, self._caller.clock.now(), int(framed[3])), framed[4]
        return Result(int(framed[2]), framed[1].strip())

    def identity(self) -> dict[str, str]:
        return {"user": self.user(), "hostKey": self.connect().host_key}

    def user(self) -> str:
        self.now()
        return self._user

    def now(self) -> float:
        if self._clock_offset is None:
            self.run("true")
        return self._caller.clock.now() + (self._clock_offset or 0)
