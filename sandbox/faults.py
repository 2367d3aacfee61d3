"""Every API call passes through here: it is logged, and delayed or made to fail as the scenario says."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from email.utils import formatdate
from fnmatch import fnmatchcase

from aiohttp import web

from sandbox.calls import Call, Refusal, Reply
from sandbox.sections import Fault, Lane, RawAnswer

Perform = Callable[[], Awaitable[Reply]]


class Gateway:
    def __init__(self, calls: list[Call]) -> None:
        self._calls = calls
        self._lane = Lane()
        self._seen: Counter[int] = Counter()
        self._replaced = asyncio.Event()

    def configure(self, lane: Lane) -> None:
        self._lane, self._seen = lane, Counter()
        self._replaced.set()
        self._replaced = asyncio.Event()

    async def serve(
        self,
        request: web.Request,
        call: Call,
        perform: Perform,
        situation: Callable[[str], Reply],
        *,
        operations: Sequence[str] = (),
        concerns: Callable[[Fault], bool] = lambda fault: True,
    ) -> web.Response:
        """Answer with `perform()`, or with what a fault asks for; `situation` gives a recorded reply by its name."""
        self._calls.append(call)
        fault = self._match(operations or [call.operation], call.caller, concerns)
        response = await self._respond(request, call, perform, situation, fault)
        response.headers["Date"] = formatdate(time.time() + self._lane.clock_ahead_seconds, usegmt=True)
        return response

    async def _respond(
        self,
        request: web.Request,
        call: Call,
        perform: Perform,
        situation: Callable[[str], Reply],
        fault: Fault | None,
    ) -> web.Response:
        replaced = self._replaced
        await asyncio.sleep(self._lane.latency_ms / 1000)
        if fault is None:
            return call.answer(await _attempt(perform))

        true_reply = await _attempt(perform) if fault.applied else None
        if fault.delay_seconds:
            with suppress(TimeoutError):
                await asyncio.wait_for(replaced.wait(), fault.delay_seconds)
        match fault.answer:
            case None:
                return call.answer(true_reply or await _attempt(perform))
            case RawAnswer(status=status, body=body, headers=headers):
                return call.answer(Reply(status, body, headers))
            case "drop":
                call.finish(None)
                if request.transport:
                    request.transport.abort()
                return web.Response()
            case "malformed":
                whole = (true_reply and true_reply.text()) or '{"data": {"id": null}}'
                return call.answer(Reply(200, whole[: len(whole) // 2], {"Content-Type": "application/json"}))
            case name:
                return call.answer(situation(name))

    def _match(self, operations: Sequence[str], caller: str, concerns: Callable[[Fault], bool]) -> Fault | None:
        for index, fault in enumerate(self._lane.faults):
            # A watchdog calls at moments of its own, and must not use up a fault meant for the user.
            callers = (fault.caller,) if fault.caller else ("user", "plugin")
            named = any(fnmatchcase(operation, fault.operation) for operation in operations)
            if named and caller in callers and concerns(fault):
                self._seen[index] += 1
                hit = self._seen[index] - fault.skip
                if hit > 0 and (fault.times is None or hit <= fault.times):
                    return fault
        return None


async def _attempt(perform: Perform) -> Reply:
    try:
        return await perform()
    except Refusal as refusal:
        return refusal.reply
