"""Vast's REST API."""

import base64
import json
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from aiohttp import web
from pydantic import BaseModel, NonNegativeFloat, PositiveInt, ValidationError

from sandbox.calls import Call, Reply, bearer, read_body
from sandbox.credentials import VAST_INSTANCE_KEY_PREFIX
from sandbox.faults import Gateway
from sandbox.vast import filters, shapes
from sandbox.vast.cloud import Caller, VastCloud
from sandbox.vast.errors import invalid, invalid_query, recorded, refusal
from sandbox.vast.filters import Row
from sandbox.vast.hosts import Host
from sandbox.vast.instance import Instance
from sandbox.vast.offer import Offer
from sandbox.vast.order import MAX_LABEL, Order

MAX_OFFERS = 64
MAX_PAGE = 25
_INSTANCE_COLUMNS = (
    *("id", "label", "actual_status", "intended_status", "cur_state", "next_state"),
    *("gpu_name", "verification", "machine_id", "start_date", "end_date", "is_bid"),
)
_OPEN_TO_AN_INSTANCE = ("get", "setState", "delete")


class Search(BaseModel, extra="allow"):
    """Every other key is a filter."""

    type: Literal["on-demand", "ondemand", "reserved", "bid"] = "on-demand"
    order: list[tuple[str, str]] = [("score", "desc")]
    limit: PositiveInt = MAX_OFFERS
    allocated_storage: NonNegativeFloat = 8
    disable_bundling: bool = False


@dataclass(frozen=True)
class Asked:
    call: Call
    caller: Caller
    # The offer or instance in the path.
    number: int

    def json_in_query(self, name: str, default: Any) -> Any:
        try:
            return json.loads(self.call.query[name]) if name in self.call.query else default
        except ValueError:
            raise invalid_query(f"{name} is not JSON") from None

    def text_in_body(self, name: str) -> str | None:
        if not isinstance(self.call.body, dict) or not isinstance(self.call.body.get(name), str | None):
            raise invalid("invalid json")
        return self.call.body.get(name)


class Api:
    def __init__(self, cloud: VastCloud, gateway: Gateway) -> None:
        self._cloud, self._gateway = cloud, gateway

    def routes(self) -> list[web.RouteDef]:
        table: list[tuple[str, str, str, Callable[[Asked], Any]]] = [
            ("POST", "v0/bundles", "search", self._search),
            ("PUT", r"v0/asks/{id:\d+}", "create", self._create),
            ("GET", "v1/instances", "list", self._list),
            ("GET", "v0/instances", "list", self._retired),
            ("GET", r"v0/instances/{id:\d+}", "get", self._get),
            ("PUT", r"v0/instances/{id:\d+}", "setState", self._set_state),
            ("DELETE", r"v0/instances/{id:\d+}", "delete", self._delete),
            ("POST", r"v0/instances/{id:\d+}/ssh", "attachSshKey", self._attach_ssh_key),
            ("GET", "v0/users/current", "currentUser", self._current_user),
            ("GET", "v0/secrets", "secrets", self._secrets),
            ("GET", "v0/charges", "charges", self._charges),
        ]
        return [
            web.route(method, f"/vast/api/{path}{{slash:/?}}", self._handler(operation, answer))
            for method, path, operation, answer in table
        ]

    def _handler(self, operation: str, answer: Callable[[Asked], Any]) -> Callable[[web.Request], Any]:
        async def handle(request: web.Request) -> web.Response:
            call = Call.of(request, "vast", operation, await read_body(request))
            key = bearer(request) or request.query.get("api_key")
            # By the key's form, since an instance that has just been deleted may still have a call on its way.
            if key and key.startswith(VAST_INSTANCE_KEY_PREFIX):
                call.caller = "pod"

            async def perform() -> Reply:
                self._cloud.limits.admit(self._cloud.scenario, operation, key)
                caller = Caller(account=0) if operation == "search" and not key else self._cloud.identify(key)
                number = int(request.match_info.get("id", 0))
                if caller.instance and (operation not in _OPEN_TO_AN_INSTANCE or caller.instance.number != number):
                    raise refusal("no_permission")
                return Reply(200, answer(Asked(call, caller, number)))

            return await self._gateway.serve(request, call, perform, recorded)

        return handle

    def _search(self, asked: Asked) -> Row:
        try:
            search = Search.model_validate(asked.call.body)
        except ValidationError:
            raise refusal("invalid_request") from None

        def row_of(offer: Offer) -> Row:
            return shapes.offer_row(self._cloud, offer, is_bid=search.type == "bid", disk_gb=search.allocated_storage)

        # From an offer of its own, since the market may be empty.
        columns = shapes.searched_columns(row_of(Offer(Host(id=1), 1, 0)))
        rows = {it.id: row_of(it) for it in self._cloud.market.offers.values() if it.end_date > time.time()}
        found = filters.matching(map(shapes.searched_columns, rows.values()), search.model_extra, columns)
        first = filters.ordered(found, search.order, columns)[: min(search.limit, MAX_OFFERS)]
        return {"offers": [rows[row["id"]] for row in first]}

    def _create(self, asked: Asked) -> Row:
        instance = self._cloud.create(asked.caller.account, asked.number, Order.parse(asked.call.body))
        succeeded = instance.has_gpus or not instance.should_run
        return {"success": succeeded, "new_contract": instance.number, "instance_api_key": instance.key}

    def _list(self, asked: Asked) -> Row:
        rows = [shapes.instance_row(self._cloud, it) for it in self._visible(asked.caller)]
        found = filters.matching(rows, asked.json_in_query("select_filters", {}), _INSTANCE_COLUMNS)
        try:
            order = [(it["col"], it.get("dir", "asc")) for it in asked.json_in_query("order_by", [])]
        except (TypeError, KeyError):
            raise invalid_query("order_by needs a list of col and dir") from None
        page, token = _page(asked, found, [*order, ("id", "asc")], MAX_PAGE, MAX_PAGE)
        if (columns := asked.json_in_query("select_cols", ["*"])) != ["*"]:
            page = [{column: row.get(column) for column in columns} for row in page]
        return {
            "success": True,
            "instances_found": len(page),
            "total_instances": len(found),
            "label_counts": Counter(row["label"] or "" for row in found),
            "next_token": token,
            "instances": page,
        }

    def _retired(self, _: Asked) -> Row:
        raise refusal("deprecated_endpoint")

    def _get(self, asked: Asked) -> Row:
        visible = (it for it in self._visible(asked.caller) if it.number == asked.number)
        instance = asked.caller.instance or next(visible, None)
        return {"instances": instance and shapes.instance_row(self._cloud, instance)}

    def _set_state(self, asked: Asked) -> Row:
        instance, state, label = self._instance(asked), asked.text_in_body("state"), asked.text_in_body("label")
        if state not in ("running", "stopped", None) or (state is None and label is None):
            raise invalid("state must be running or stopped")
        if label is not None:
            if asked.caller.instance and not self._cloud.scenario.instance_key_sets_label:
                raise refusal("no_permission")
            if len(label) > MAX_LABEL:
                raise refusal("label_too_long")
            instance.label = label
        if state == "stopped":
            self._cloud.stop(instance)
        elif state == "running":
            self._cloud.start(instance)
            if not instance.has_gpus:
                raise refusal("start_queued")
        return {"success": True}

    def _delete(self, asked: Asked) -> Row:
        self._cloud.delete(self._instance(asked))
        return {"success": True}

    def _attach_ssh_key(self, asked: Asked) -> Row:
        instance, key = self._instance(asked), (asked.text_in_body("ssh_key") or "").strip()
        if not key.startswith(("ssh-", "ecdsa-", "sk-")) or "\n" in key:
            raise invalid("ssh_key is not an OpenSSH public key")
        if key in instance.ssh_keys:
            raise refusal("ssh_key_already_attached")
        instance.attach(key)
        return {"success": True, "msg": "SSH key attached successfully"}

    def _current_user(self, asked: Asked) -> Row:
        account, credit = asked.caller.account, self._cloud.credit(asked.caller.account)
        return {"id": account, "email": "team@example.invalid", "credit": max(credit, 0), "balance": min(credit, 0)}

    def _secrets(self, _: Asked) -> Row:
        return {"success": True, "secrets": self._cloud.scenario.account_env}

    def _charges(self, asked: Asked) -> Row:
        try:
            days = asked.json_in_query("select_filters", {})["day"]
            since, until = float(days["gte"]), float(days["lte"])
        except (TypeError, KeyError, ValueError):
            raise refusal("charges_need_dates") from None
        charged = [
            {"id": it.number, "charge": shapes.charge_row(it, since, until)}
            for it in self._cloud.rented
            if it.account == asked.caller.account and any(it.charges(since, until))
        ]
        direction = "desc" if asked.json_in_query("latest_first", True) else "asc"
        page, token = _page(asked, charged, [("id", direction)], 20, 500)
        results = [row["charge"] for row in page]
        return {"success": True, "count": len(page), "total": len(charged), "next_token": token, "results": results}

    def _visible(self, caller: Caller) -> list[Instance]:
        now = time.time()
        return [it for it in self._cloud.instances.values() if it.account == caller.account and it.visible_at <= now]

    def _instance(self, asked: Asked) -> Instance:
        instance = self._cloud.instances.get(asked.number)
        if not instance or instance.account != asked.caller.account or instance.is_being_deleted:
            raise refusal("no_such_instance")
        return instance


def _page(
    asked: Asked, rows: list[Row], order: list[tuple[str, str]], usual: int, most: int
) -> tuple[list[Row], str | None]:
    """A token holds the last row's place in the order, so a row that has gone since shifts no other."""
    rows = filters.ordered(rows, order, _INSTANCE_COLUMNS)
    if token := asked.call.query.get("after_token"):
        try:
            last = json.loads(base64.b64decode(token, validate=True))["values"]
            rows = filters.ordered([*rows, last], order, _INSTANCE_COLUMNS)
        except (ValueError, TypeError, KeyError):
            raise refusal("invalid_token") from None
        rows = rows[rows.index(last) + 1 :]
    if not isinstance(limit := asked.json_in_query("limit", usual), int):
        raise invalid_query("limit must be a whole number")
    page = rows[: min(limit, most) if limit > 0 else 5]
    if len(page) == len(rows):
        return page, None
    place = {"values": {column: page[-1][column] for column, _ in order}}
    return page, base64.b64encode(json.dumps(place).encode()).decode()
