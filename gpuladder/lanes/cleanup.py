"""Deleting everything that a lease has, on every site that it covers."""

import os
from collections.abc import Callable
from contextlib import ExitStack, suppress

from gpuladder.core.clock import Clock
from gpuladder.core.errors import CouldNotAskError, CredentialsError, GpuladderError
from gpuladder.core.lane import Lane
from gpuladder.core.ownership import delete_on_all_sites, listing_deadline
from gpuladder.core.records import LeaseRecord, Site
from gpuladder.local import ssh_config
from gpuladder.local.journal import FileJournal

ASSUME_EMPTY = "GPULADDER_ASSUME_EMPTY"


def sites_assumed_empty() -> list[str]:
    """The sites that the user says are empty, for one that can never be asked again, such as a closed account."""
    return os.environ.get(ASSUME_EMPTY, "").replace(",", " ").split()


def assumed_empty(site: str) -> bool:
    return site in sites_assumed_empty()


def delete_everything(lease: LeaseRecord, open_lane: Callable[[Site], Lane], clock: Clock) -> None:
    """Deletes all that carries the lease's token. It needs no writable disk."""
    journal = FileJournal(lease)
    with ExitStack() as held:
        with suppress(OSError):
            held.enter_context(journal.lock(clock))
        until = {
            site: listing_deadline(at, clock.now(), lease.settle_seconds)
            for site, at in journal.unconfirmed_creates().items()
        }
        sites = [site for site in lease.sites if not assumed_empty(site.key)]
        failures = delete_on_all_sites(sites, open_lane, lease.token, clock, until) | _revoke_deploy_keys(lease, clock)
        if failures:
            reasons = "".join(f"\n  {site}: {error}" for site, error in failures.items())
            refused = any(isinstance(error, CredentialsError) for error in failures.values())
            raise (CredentialsError if refused else CouldNotAskError)(
                f"A machine of {lease.stack} may still bill, since not every site could be cleared:{reasons}\n"
                f"Fix that and run `pulumi destroy -s {lease.stack}` again. If you have seen for yourself that "
                f"nothing is there, run it with {ASSUME_EMPTY}={','.join(failures)}."
            )
        journal.discard()
    ssh_config.forget(lease.token)


def _revoke_deploy_keys(lease: LeaseRecord, clock: Clock) -> dict[str, GpuladderError]:
    """Covers a key whose registration was never saved."""
    if not lease.deploy_key_repos or assumed_empty("github"):
        return {}
    from gpuladder.local.github import GitHub

    try:
        for repo in lease.deploy_key_repos:
            GitHub(repo, clock).revoke(lease.token)
    except GpuladderError as error:
        return {"github": error}
    return {}
