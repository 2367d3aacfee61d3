"""The thread and the event loop that the stand-ins run on."""

import asyncio
import socket
import threading
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from aiohttp import web

from sandbox.services import Services
from sandbox.site import Site

_T = TypeVar("_T")


class Server:
    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="sandbox", daemon=True)
        self._thread.start()
        self._services: Services | None = None
        self._runner: web.AppRunner | None = None

    def serve(self, site: Site, listener: socket.socket) -> Services:
        async def start() -> Services:
            self._services = Services(site)
            self._runner = web.AppRunner(self._services.application(), access_log=None, shutdown_timeout=0.01)
            await self._runner.setup()
            await web.SockSite(self._runner, listener).start()
            return self._services

        return self._await(start())

    def call(self, function: Callable[[], _T]) -> _T:
        async def on_loop() -> _T:
            return function()

        return self._await(on_loop())

    def close(self) -> None:
        try:
            self._await(self._shut_down())
        finally:
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    def _await(self, work: Coroutine[Any, Any, _T]) -> _T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _shut_down(self) -> None:
        if self._runner:
            await self._runner.cleanup()
        if self._services:
            self._services.close()
        while tasks := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
