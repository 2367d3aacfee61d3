"""A sandbox's two accounts, whose regions come into being as they are first used."""

import secrets

from sandbox.aws import launch, moto_server
from sandbox.aws.hardware import Hardware
from sandbox.aws.instance import Instance
from sandbox.aws.region import Region
from sandbox.aws.section import Aws
from sandbox.aws.throttle import Throttle
from sandbox.site import Site


class AwsCloud:
    def __init__(self, site: Site, ssh_port: int) -> None:
        self._hardware = Hardware(site, ssh_port)
        self._seeded: set[tuple[str, str]] = set()
        # moto is shared with the other sandboxes of this process.
        self.accounts = [str(10**11 + secrets.randbelow(9 * 10**11)) for _ in range(2)]
        self.regions: dict[tuple[str, str], Region] = {}
        self.configure()

    @property
    def scenario(self) -> Aws:
        return self._hardware.scenario

    def configure(self) -> None:
        self.throttle = Throttle()
        self._hardware.bad_hosts, self._hardware.dying_launches = self.scenario.bad_hosts, self.scenario.dying_launches
        for region in self.regions.values():
            region.configure()
        for seeded in self.scenario.instances:
            if (seeded.zone, seeded.name) not in self._seeded:
                self._seeded.add((seeded.zone, seeded.name))
                launch.seed(self.region(self.accounts[0], seeded.zone[:-1]), seeded)
        for group in self.scenario.security_groups:
            if (group.region, group.name) not in self._seeded:
                self._seeded.add((group.region, group.name))
                records = self.region(self.accounts[0], group.region).records
                records.create_security_group(group.name, "seeded", records.default_vpc.id).add_tags(group.tags)

    def region(self, account: str, name: str) -> Region:
        if (account, name) not in self.regions:
            self.regions[account, name] = Region(self._hardware, account, name)
        return self.regions[account, name]

    def instances(self) -> list[Instance]:
        return [instance for region in self.regions.values() for instance in region.alive()]

    def close(self) -> None:
        for region in self.regions.values():
            region.close()
        for account in self.accounts:
            moto_server.forget(account)
