"""The lease: saved before any machine is asked for, so that `destroy` can always find them all."""

import getpass
import os
import secrets
import threading
from contextlib import suppress
from pkgutil import resolve_name

import pulumi
from pulumi.dynamic import CheckResult, CreateResult, DiffResult, Resource, UpdateResult

from gpuladder.config.instructions import instructions_in
from gpuladder.core.checks import Check
from gpuladder.core.duplicates import duplicates_on, refuse_duplicates
from gpuladder.core.errors import CouldNotAskError, MachineError, SettingsError
from gpuladder.core.existing_machine import check_owner
from gpuladder.core.expiry import expiry_of
from gpuladder.core.names import advice_about
from gpuladder.core.records import LeaseRecord, Machine
from gpuladder.core.regions import answers_of
from gpuladder.core.terms import LeaseHistory
from gpuladder.engine.provider_process import is_update
from gpuladder.lanes.cleanup import assumed_empty, delete_everything, silent_and_unused
from gpuladder.lanes.ladder import Request
from gpuladder.lanes.registry import spec_of
from gpuladder.local import ssh_config
from gpuladder.local.journal import FileJournal, this_computer
from gpuladder.local.keys import new_key, public_half
from providers.gate import before_delete
from providers.resource import CALLER, LANES, Props, Provider, plain_errors

# The token and the site's key, where a new lease has looked for duplicates in this run. The walk need not look again.
CHECKED_FOR_DUPLICATES: set[tuple[str, str]] = set()
# By a new lease's token. It runs while the lease is saved and the catalogs are read, and the walk waits for it.
BEGUN_CHECKS: dict[str, Check | None] = {}


class LeaseProvider(Provider):
    @plain_errors
    def check(self, olds: Props, news: Props) -> CheckResult:
        """The engine saves what this returns even when nothing else changes, so it carries the LeaseHistory."""
        history = LeaseHistory.model_validate(news).after(LeaseHistory.model_validate(olds))
        computer = this_computer()
        moved = bool(olds) and olds.get("computer") != computer
        return CheckResult(news | history.dump() | {"computer": computer, "moved": moved}, [])

    @plain_errors
    def create(self, props: Props) -> CreateResult:
        request = Request.model_validate_json(props["request"])
        private_key, public_key = new_key()
        blank = LeaseRecord(
            token=secrets.token_hex(16),
            stack=request.stack,
            component=request.component,
            owner=request.settings.owner or getpass.getuser(),
            public_key=public_key,
            expires=expiry_of(int(CALLER.clock.now()), request.settings),
            settle_seconds=request.settings.settle_seconds,
        )
        lease = _with_requested_sites(blank, props)
        # Here and not only in the walk, so that replacing a lease fails before the old one is up for deletion.
        duplicates = _find_duplicates(lease)
        wanted = instructions_in(os.environ).adopt
        # Several components of one stack are all given the id, and it is for one of them.
        if wanted and (duplicates or not lease.component):
            lease, private_key = _adopt(lease, duplicates, wanted)
            FileJournal(lease).record_unseen_run()
        else:
            refuse_duplicates(duplicates)
            FileJournal(lease).start()
            if not request.settings_error:
                from gpuladder.lanes.checks import begin_repository_check

                BEGUN_CHECKS[lease.token] = begin_repository_check(request, LANES)
        return CreateResult(lease.token, {"record": lease.dump(), "privateKey": private_key})

    @plain_errors
    def diff(self, _id: str, olds: Props, news: Props) -> DiffResult:
        lease = LeaseRecord.model_validate(olds["record"])
        if len(lanes := {site.lane for site in lease.sites}) == 1:
            # The placement asks that lane next, once the engine has waited for a plugin to start.
            threading.Thread(target=resolve_name, args=[spec_of(*lanes).lane_class], daemon=True).start()
        journal = FileJournal(lease)
        # Without a machine there is nothing that default settings could harm.
        settings_ok = news["hasSettings"] or not journal.unconfirmed_creates()
        check_owner(lease, Request.model_validate_json(news["request"]).settings.owner or lease.owner, settings_ok)
        if news.get("moved"):
            journal.record_unseen_run()
        return DiffResult(changes=_with_requested_sites(lease, news) != lease)

    @plain_errors
    def update(self, _id: str, olds: Props, news: Props) -> UpdateResult:
        lease = _with_requested_sites(LeaseRecord.model_validate(olds["record"]), news)
        return UpdateResult({"record": lease.dump(), "privateKey": olds["privateKey"]})

    @plain_errors
    def delete(self, _id: str, props: Props) -> None:
        lease = LeaseRecord.model_validate(props["record"])
        if is_update():
            _refuse_if_it_has_machines(lease)
        if not lease.component:
            before_delete(lease.token, {})
        CALLER.cancellation.raise_if_cancelled()
        delete_everything(lease, LANES, CALLER)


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
        props = lease_inputs(request, has_settings)
        # Any setting may be a secret of the user's.
        props |= {key: pulumi.Output.secret(props[key]) for key in ("request", "lastGuard")}
        secret = pulumi.ResourceOptions(additional_secret_outputs=["privateKey"])
        super().__init__(LeaseProvider(), name, props, pulumi.ResourceOptions.merge(opts, secret))


def lease_inputs(request: Request, has_settings: bool) -> Props:
    history = LeaseHistory(longest_life_seconds=expiry_of(0, request.settings), last_guard=request.settings.guard or "")
    return history.dump() | {
        "request": request.to_json(),
        "hasSettings": has_settings,
        "record": None,
        "privateKey": None,
    }


def _refuse_if_it_has_machines(lease: LeaseRecord) -> None:
    silent = silent_and_unused(lease, LANES)
    for site in lease.sites:
        for machine in [] if assumed_empty(site.key) or site.key in silent else LANES(site).find(lease.token):
            raise MachineError(
                f"`up` never deletes a machine, so {machine.label} is untouched and still bills.",
                machine=machine.name,
                still_bills=True,
                advice=advice_about(lease.stack, " Save your work, and end it with {destroy}."),
            )


def _find_duplicates(lease: LeaseRecord) -> list[Machine]:
    found = []
    LANES.dial(lease.sites)
    for site, answer in answers_of(
        lease.sites, lambda it: duplicates_on(LANES(it), lease.stack, lease.owner, component=lease.component)
    ):
        with suppress(CouldNotAskError):
            found += answer()
            CHECKED_FOR_DUPLICATES.add((lease.token, site.key))
    return found


def _adopt(lease: LeaseRecord, duplicates: list[Machine], wanted: str) -> tuple[LeaseRecord, str]:
    """The lease with the wanted machine's token, and that machine's SSH key."""
    machine = next((found for found in duplicates if found.id == wanted), None)
    if machine is None or machine.token is None:
        raise MachineError(f"No lane shows a machine {wanted[:80]!r} that {lease.owner} rented as {lease.stack}.")
    if (private_key := ssh_config.remembered_key(machine.token)) is None:
        raise SettingsError(
            f"The SSH key of {machine.label} was in its state, and this computer has no copy. Adopt it from one that "
            f"has logged in to it since it was last started, or delete it with `gpuladder reap --delete {machine.id}`."
        )
    changes = {"token": machine.token, "public_key": public_half(private_key), "adopted": machine.id}
    return lease.model_copy(update=changes), private_key


def _with_requested_sites(lease: LeaseRecord, props: Props) -> LeaseRecord:
    """Adds the request's sites, and never removes one. A site that does not answer is recorded as down, and unused."""
    request = Request.model_validate_json(props["request"])
    settings = request.settings
    sites = {site.key: site.reached_as(request.sites) for site in lease.sites}
    down = {}
    LANES.dial(new := [site for site in request.sites if site.key not in sites])
    for site, identity in answers_of(new, lambda it: LANES(it).verify_account()):
        try:
            sites[site.key] = site.model_copy(update={"identity": identity()})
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
