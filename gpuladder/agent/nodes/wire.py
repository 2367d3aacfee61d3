"""How the agents of a run talk: signed requests and replies over HTTP, on the private network.

A message is a line of JSON, followed by the bytes of its `data`. Nothing is encrypted, and no secret is sent."""

import hashlib
import hmac
import json
import secrets
import select
import socket
import socketserver
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from http.server import BaseHTTPRequestHandler
from typing import Any

from gpuladder.agent.assignment import Assignment
from gpuladder.core.run_record import to_json

Message = dict[str, Any]

_LOOK_SECONDS = 0.1
_IDLE_SECONDS = 120


class UnreachableError(OSError):
    """No answer has come that the node has signed."""


class RefusedError(OSError):
    """The node has tried, and failed. `kind` is the name of the exception there."""

    def __init__(self, rank: int, kind: str, said: str) -> None:
        super().__init__(f"node {rank}: {said}")
        self.rank, self.kind, self.said = rank, kind, said


def _packed(message: Message) -> bytes:
    return to_json(message | {"data": "data" in message}) + b"\n" + bytes(message.get("data", b""))


def _unpacked(body: bytes) -> Message:
    text, _, data = body.partition(b"\n")
    message: Message = json.loads(text)
    return message | {"data": data} if message.pop("data") else message


def _signature(job: Assignment, *words: object) -> str:
    assert job.node is not None
    return hmac.digest(job.node.secret.encode(), to_json([job.run_id, job.attempt, *words]), "sha256").hex()


def _is_signed(given: str, job: Assignment, *words: object) -> bool:
    return hmac.compare_digest(given.encode(), _signature(job, *words).encode())


def _digest(body: bytes) -> str:
    return hashlib.sha256(body).hexdigest()


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 1024

    def __init__(self, job: Assignment, verbs: dict[str, Callable[..., Message | None]]) -> None:
        """Raises OSError. It serves until the process ends. A verb that is added to `verbs` later is waited for."""
        assert job.node is not None
        self.job, self.rank, self.verbs = job, job.node.rank, verbs
        ip = job.node.ips[self.rank]
        self.address_family = socket.AF_INET6 if ":" in ip else socket.AF_INET
        super().__init__((ip, job.node.first_port), _Handler)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, *_: object) -> None:
        """A connection that breaks is tried again by whoever made it."""


def answer(verb: Callable[..., Message | None], arguments: Message) -> Message:
    try:
        return verb(**arguments) or {}
    except Exception as error:  # noqa: BLE001 (whoever has asked decides what it means)
        return {"error": str(error) or type(error).__name__, "kind": type(error).__name__}


def checked(rank: int, reply: Message) -> Message:
    if "error" in reply:
        raise RefusedError(rank, reply["kind"], reply["error"])
    return reply


def as_sent(message: Message) -> Message:
    """As another node would get it."""
    return _unpacked(_packed(message))


class _Handler(BaseHTTPRequestHandler):
    server: Server
    protocol_version, disable_nagle_algorithm, timeout = "HTTP/1.1", True, _IDLE_SECONDS

    def do_POST(self) -> None:
        job, name = self.server.job, self.path.lstrip("/")
        size, digest, nonce, signature = (
            self.headers.get(it, "") for it in ("Content-Length", "X-Digest", "X-Nonce", "X-Signature")
        )
        # Before the body is read, so that a stranger's is never held in memory.
        if not _is_signed(signature, job, "request", self.server.rank, name, nonce, size, digest):
            return self.send_error(HTTPStatus.FORBIDDEN)
        if _digest(body := self.rfile.read(int(size))) != digest:
            return self.send_error(HTTPStatus.BAD_REQUEST)
        if not (verb := self.server.verbs.get(name)):
            return self.send_error(HTTPStatus.SERVICE_UNAVAILABLE)
        reply = _packed(answer(verb, _unpacked(body)))
        self.send_response_only(HTTPStatus.OK)
        self.send_header("Content-Length", str(len(reply)))
        self.send_header("X-Signature", _signature(job, "reply", nonce, _digest(reply)))
        self.end_headers()
        self.wfile.write(reply)
        return None

    def log_message(self, *_: object) -> None:
        pass


class Peer:
    """Another node. Threads may share one."""

    def __init__(self, job: Assignment, rank: int, is_lost: Callable[[], bool]) -> None:
        """A request may take any time, until `is_lost`."""
        assert job.node is not None
        self.rank, self._job, self._is_lost = rank, job, is_lost
        self._address, self._seconds = (job.node.ips[rank], job.node.first_port), job.node.silence_seconds
        self._idle: list[HTTPConnection] = []

    def ask(self, verb: str, **arguments: Any) -> Message:
        """Asks until the node answers or is lost, so the verb must be safe to repeat."""
        while True:
            try:
                return self.ask_once(verb, **arguments)
            except UnreachableError:
                if self._is_lost():
                    raise
                time.sleep(_LOOK_SECONDS)

    def ask_once(self, verb: str, *, within: float | None = None, **arguments: object) -> Message:
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = HTTPConnection(*self._address, timeout=within or self._seconds)
        try:
            reply = self._exchange(connection, verb, _packed(arguments), within)
        except (OSError, HTTPException) as error:
            connection.close()
            why = getattr(error, "strerror", None) or str(error)
            raise UnreachableError(f"node {self.rank} at {self._address[0]}, port {self._address[1]}: {why}") from None
        self._idle.append(connection)
        return checked(self.rank, _unpacked(reply))

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def _exchange(self, connection: HTTPConnection, verb: str, body: bytes, within: float | None) -> bytes:
        nonce, digest, began = secrets.token_hex(16), _digest(body), time.monotonic()
        signature = _signature(self._job, "request", self.rank, verb, nonce, str(len(body)), digest)
        connection.request("POST", f"/{verb}", body, {"X-Digest": digest, "X-Nonce": nonce, "X-Signature": signature})
        (waiting := select.poll()).register(connection.sock, select.POLLIN)
        while not waiting.poll(_LOOK_SECONDS * 1000):
            if self._is_lost() or (within and time.monotonic() - began > within):
                raise TimeoutError("it has not answered")
        with connection.getresponse() as response:
            reply = response.read() if response.status == HTTPStatus.OK else b""
            if not _is_signed(response.getheader("X-Signature", ""), self._job, "reply", nonce, _digest(reply)):
                raise HTTPException(f"what answers there is not ready, or not this run's (HTTP {response.status})")
        return reply
