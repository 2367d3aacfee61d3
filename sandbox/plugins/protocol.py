"""Pulumi's provider protocol, reduced to plain dictionaries.

The plugins decline secrets and previews. The engine then marks an output secret where the input
of that name was, and previews a resource as its inputs.
"""

import importlib
import importlib.util
import os
import socket
import sys
import time
import types
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import grpc

Properties = dict[str, Any]


def _load_messages(*names: str) -> list[Any]:
    """The SDK's generated modules without the SDK, whose import takes longer than all the rest."""
    sdk = importlib.util.find_spec("pulumi")
    if sdk is None or sdk.origin is None:
        raise ModuleNotFoundError("pulumi")
    package = sys.modules["_pulumi_messages"] = types.ModuleType("_pulumi_messages")
    package.__path__ = [str(Path(sdk.origin).parent / "runtime" / "proto")]
    return [importlib.import_module(f"{package.__name__}.{name}_pb2") for name in names]


_provider, _plugin, _engine = _load_messages("provider", "plugin", "engine")
_empty = importlib.import_module("google.protobuf.empty_pb2")


class PluginError(Exception):
    """Fails the resource operation with this message."""


@dataclass(frozen=True)
class Change:
    changed: list[str] = field(default_factory=list)
    replacing: list[str] = field(default_factory=list)
    delete_first: bool = False


@dataclass(frozen=True)
class Context:
    """The resource that a call is about, with the provider's configuration and the engine's log."""

    urn: str
    config: dict[str, str]
    engine: Any

    @property
    def name(self) -> str:
        return self.urn.split("::", 3)[3]

    def log(self, message: str, *, warning: bool = False) -> None:
        severity = _engine.WARNING if warning else _engine.INFO
        request = _engine.LogRequest(severity=severity, message=message, urn=self.urn, ephemeral=not warning)
        self.engine.unary_unary("/pulumirpc.Engine/Log")(request.SerializeToString())


class Resource:
    """One resource type. What a type does not override, its stand-in does not support."""

    def __init__(self, context: Context) -> None:
        self.context = context

    def check(self, old: Properties, new: Properties) -> Properties:
        raise self._unsupported()

    def diff(self, state: Properties, new: Properties) -> Change:
        raise self._unsupported()

    def create(self, inputs: Properties) -> tuple[str, Properties]:
        raise self._unsupported()

    def read(self, id: str, state: Properties) -> Properties | None:
        return state

    def update(self, id: str, state: Properties, inputs: Properties) -> Properties:
        raise self._unsupported()

    def delete(self, id: str, state: Properties) -> None:
        raise self._unsupported()

    def _unsupported(self) -> PluginError:
        return PluginError(f"the sandbox's stand-in plugin cannot manage {self.context.urn}")


class _Provider:
    def __init__(self, version: str, resources: dict[str, type[Resource]], engine_address: str) -> None:
        self._version = version
        self._resources = resources
        # The real plugins are Go, which never sends loopback through a proxy.
        self._engine = grpc.insecure_channel(engine_address, options=[("grpc.enable_http_proxy", 0)])
        self._config: dict[str, str] = {}

    def handlers(self) -> Any:
        methods = {
            "GetPluginInfo": (_empty.Empty, lambda _: _plugin.PluginInfo(version=self._version)),
            "Cancel": (_empty.Empty, lambda _: _empty.Empty()),
            "CheckConfig": (
                _provider.CheckRequest,
                lambda request: _provider.CheckResponse(inputs=request.news),
            ),
            "Configure": (_provider.ConfigureRequest, self._configure),
            "Check": (_provider.CheckRequest, self._check),
            "Diff": (_provider.DiffRequest, self._diff),
            "Create": (_provider.CreateRequest, self._create),
            "Read": (_provider.ReadRequest, self._read),
            "Update": (_provider.UpdateRequest, self._update),
            "Delete": (_provider.DeleteRequest, self._delete),
        }
        table = {name: _handler(*method) for name, method in methods.items()}
        return grpc.method_handlers_generic_handler("pulumirpc.ResourceProvider", table)

    def _resource(self, request: Any) -> Resource:
        token = request.urn.split("::")[2].rpartition("$")[2]
        return self._resources.get(token, Resource)(Context(request.urn, self._config, self._engine))

    def _configure(self, request: Any) -> Any:
        self._config = {key.rpartition(":")[2]: value for key, value in request.variables.items()}
        return _provider.ConfigureResponse()

    def _check(self, request: Any) -> Any:
        return _provider.CheckResponse(inputs=self._resource(request).check(_plain(request.olds), _plain(request.news)))

    def _diff(self, request: Any) -> Any:
        change = self._resource(request).diff(_plain(request.olds), _plain(request.news))
        return _provider.DiffResponse(
            changes="DIFF_SOME" if change.changed else "DIFF_NONE",
            diffs=change.changed,
            replaces=change.replacing,
            deleteBeforeReplace=change.delete_first,
        )

    def _create(self, request: Any) -> Any:
        id, state = self._resource(request).create(_plain(request.properties))
        return _provider.CreateResponse(id=id, properties=state)

    def _read(self, request: Any) -> Any:
        state = self._resource(request).read(request.id, _plain(request.properties))
        if state is None:
            return _provider.ReadResponse()
        return _provider.ReadResponse(id=request.id, properties=state, inputs=request.inputs)

    def _update(self, request: Any) -> Any:
        state = self._resource(request).update(request.id, _plain(request.olds), _plain(request.news))
        return _provider.UpdateResponse(properties=state)

    def _delete(self, request: Any) -> Any:
        self._resource(request).delete(request.id, _plain(request.properties))
        return _empty.Empty()


def _handler(request_type: Any, method: Callable[[Any], Any]) -> Any:
    def handle(request: Any, call: Any) -> Any:
        try:
            return method(request).SerializeToString()
        except PluginError as error:
            return call.abort(grpc.StatusCode.UNKNOWN, str(error))

    return grpc.unary_unary_rpc_method_handler(handle, request_deserializer=request_type.FromString)


def _plain(value: Any) -> Any:
    if hasattr(value, "keys"):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if hasattr(value, "values") else value


def serve(version: str, resources: dict[str, type[Resource]]) -> None:
    """Print the port for the engine, and serve for as long as the engine is there."""
    engine_address = sys.argv[-1]
    server = grpc.server(ThreadPoolExecutor(32), options=[("grpc.max_receive_message_length", 400 << 20)])
    server.add_generic_rpc_handlers([_Provider(version, resources, engine_address).handlers()])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    print(port, flush=True)
    host, _, engine_port = engine_address.rpartition(":")
    try:
        while True:
            time.sleep(0.5)
            socket.create_connection((host, int(engine_port))).close()
    except (OSError, KeyboardInterrupt):
        # A normal exit would wait for the commands that are still running.
        os._exit(0)
