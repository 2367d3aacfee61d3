"""What the instances of all regions and accounts draw on: addresses, and the scenario's counts of failures."""

import itertools
import sys
from dataclasses import dataclass, field
from ipaddress import ip_address

from sandbox.aws.section import Aws
from sandbox.machines.sshd import LOOPBACK
from sandbox.site import Site


@dataclass
class Hardware:
    site: Site
    ssh_port: int
    bad_hosts: int = 0
    dying_launches: int = 0
    addresses: set[str] = field(default_factory=set)

    @property
    def scenario(self) -> Aws:
        return self.site.section(Aws)

    def take_address(self, previous: str | None) -> str:
        """A free address other than the previous one, except on macOS, whose only loopback address is 127.0.0.1."""
        taken = self.addresses | {previous if sys.platform == "linux" else None}
        candidates = (str(ip_address(LOOPBACK) + offset) for offset in itertools.count())
        address = next(candidate for candidate in candidates if candidate not in taken)
        self.addresses.add(address)
        return address

    def take_bad_host(self) -> bool:
        self.bad_hosts -= 1
        return self.bad_hosts >= 0

    def take_dying_launch(self) -> bool:
        self.dying_launches -= 1
        return self.dying_launches >= 0
