"""Work in threads that nobody has to wait for, since a store or a network disk can hang for ever."""

import contextvars
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from itertools import islice
from queue import Queue
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def in_background(work: Callable[[], R]) -> Future[R]:
    """With the caller's context variables, by which Pulumi's log finds its engine."""
    result: Future[R] = Future()

    def run() -> None:
        try:
            result.set_result(work())
        except BaseException as error:  # noqa: BLE001 (it is raised by `result`)
            result.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=[run], daemon=True).start()
    return result


def for_each(items: Iterable[T], work: Callable[[T], object], at_once: int) -> None:
    """An item is taken only when a thread is free for it. After an error, which is raised, no more are taken."""
    remaining, taking, stop = iter(items), threading.Lock(), threading.Event()

    def work_until_done() -> None:
        try:
            while not stop.is_set():
                with taking:
                    taken = [*islice(remaining, 1)]
                if not taken:
                    return
                work(taken[0])
        except BaseException:
            stop.set()
            raise

    workers = [in_background(work_until_done) for _ in range(at_once)]
    try:
        wait(workers)
    finally:
        stop.set()
    for worker in workers:
        worker.result()


def ahead(items: Iterable[T], most: int = 3) -> Iterator[T]:
    """The items, which a thread of their own makes meanwhile. Use them up, or that thread never ends."""
    waiting = Queue[tuple[T, ...]](most)

    def make() -> None:
        try:
            for item in items:
                waiting.put((item,))
        finally:
            waiting.put(())

    making = in_background(make)
    while taken := waiting.get():
        yield taken[0]
    making.result()
