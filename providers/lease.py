"""The lease: saved before any machine is asked for, so that `destroy` can always find them all."""

import os
import secrets

import pulumi
from pulumi.dynamic import CreateResult, DiffResult, Resource, UpdateResult

from ladder.errors import CouldNotAskError, CredentialsError, GpuladderError
from ladder.expiry import expiry_of
from ladder.keeping import check_holder
from ladder.order import Request
from ladder.ownership import settled_by, sweep
from ladder.records import LeaseRecord
from providers import ssh_config
from providers.journal import FileJournal
from providers.keys import new_key
from providers.resource import CLOCK, LANES, Props, Provider, plain_errors

ASSUME_EMPTY = "GPULADDER_ASSUME_EMPTY"


def assumed_empty(site: str) -> bool:
    """The way out when a site can never be asked again, such as a closed account."""
    return site in os.environ.get(ASSUME_EMPTY, "").replace(",", " ").split()


class LeaseProvider(Provider):
    @plain_errors
    def create(self, props: Props) -> CreateResult:
        request = Request.model_validate_json(props["request"])
        private_key, public_key = new_key()
        blank = LeaseRecord(
            token=secrets.token_hex(16),
            stack=request.stack,
            owner=request.settings.owner,
            public_key=public_key,
            expires=expiry_of(int(CLOCK.now()), request.settings),
            settle_seconds=request.settings.settle_seconds,
        )
        lease = _covering(blank, props)
        FileJournal(lease).start()
        return CreateResult(lease.token, {"record": lease.dump(), "privateKey": private_key})

    @plain_errors
    def diff(self, _id: str, olds: Props, news: Props) -> DiffResult:
        lease = LeaseRecord.model_validate(olds["record"])
        # Without a machine there is nothing that default settings could harm.
        settled = news["hasSettings"] or not FileJournal(lease).doubts()
        check_holder(lease, Request.model_validate_json(news["request"]).settings.owner, settled)
        return DiffResult(changes=_covering(lease, news) != lease)

    @plain_errors
    def update(self, _id: str, olds: Props, news: Props) -> UpdateResult:
        lease = _covering(LeaseRecord.model_validate(olds["record"]), news)
        return UpdateResult({"record": lease.dump(), "privateKey": olds["privateKey"]})

    @plain_errors
    def delete(self, _id: str, props: Props) -> None:
        lease = LeaseRecord.model_validate(props["record"])
        journal = FileJournal(lease)
        with journal.hold(CLOCK):
            until = {site: settled_by(at, CLOCK.now(), lease.settle_seconds) for site, at in journal.doubts().items()}
            sites = [site for site in lease.sites if not assumed_empty(site.key)]
            failures = sweep(sites, LANES, lease.token, CLOCK, until) | _revoke_deploy_keys(lease)
            if failures:
                reasons = "".join(f"\n  {site}: {error}" for site, error in failures.items())
                refused = any(isinstance(error, CredentialsError) for error in failures.values())
                raise (CredentialsError if refused else CouldNotAskError)(
                    f"A machine of {lease.stack} may still bill, since not every site could be swept:{reasons}\n"
                    f"Fix that and run `pulumi destroy -s {lease.stack}` again. If you have seen for yourself that "
                    f"nothing is there, run it with {ASSUME_EMPTY}={','.join(failures)}."
                )
            journal.discard()
        ssh_config.forget(lease.token)


class Lease(Resource, module="gpuladder", name="Lease"):
    """A random token that marks the stack's machines, its SSH key, and every site that it ever covered."""

    record: pulumi.Output[Props]
    privateKey: pulumi.Output[str]

    def __init__(
        self,
        name: str,
        request: Request,
        has_settings: bool = False,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        props = {
            # Any setting may be a secret of the user's.
            "request": pulumi.Output.secret(request.to_json()),
            "hasSettings": has_settings,
            "record": None,
            "privateKey": None,
        }
        secret = pulumi.ResourceOptions(additional_secret_outputs=["privateKey"])
        super().__init__(LeaseProvider(), name, props, pulumi.ResourceOptions.merge(opts, secret))


def _covering(lease: LeaseRecord, props: Props) -> LeaseRecord:
    """Sites are only ever added. One that cannot be recorded is noted as down, and is not used."""
    request = Request.model_validate_json(props["request"])
    settings = request.settings
    sites = {site.key: site.reached_as(request.sites) for site in lease.sites}
    down = {}
    for site in request.sites:
        if site.key not in sites:
            try:
                sites[site.key] = site.model_copy(update={"identity": LANES(site).enrol()})
            except CouldNotAskError as error:
                down[site.key] = lease.down.get(site.key, str(error))
    repos = [settings.repo] if settings.repo and settings.repo_auth == "deploy-key" else []
    return lease.model_copy(
        update={
            "sites": tuple(sites.values()),
            "down": down,
            "has_settings": props["hasSettings"],
            "deploy_key_repos": tuple(dict.fromkeys([*lease.deploy_key_repos, *repos])),
        }
    )


def _revoke_deploy_keys(lease: LeaseRecord) -> dict[str, GpuladderError]:
    """Covers a key whose registration was never saved."""
    if not lease.deploy_key_repos or assumed_empty("github"):
        return {}
    from providers.github import GitHub

    try:
        for repo in lease.deploy_key_repos:
            GitHub(repo, CLOCK).revoke(lease.token)
    except GpuladderError as error:
        return {"github": error}
    return {}
