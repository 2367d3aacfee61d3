"""One call for many threads that want the same answer at the same time."""

import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Generic, TypeVar

T = TypeVar("T")


class SharedCalls(Generic[T]):
    """Makes one call at a time. Whoever arrives during a call shares the next, so no answer is older than its
    question."""

    def __init__(self) -> None:
        self._calling, self._guard = threading.Lock(), threading.Lock()
        self._next: dict[Hashable, Future[T]] = {}

    def answer(self, question: Hashable, call: Callable[[], T]) -> T:
        own: Future[T] = Future()
        with self._guard:
            shared = self._next.setdefault(question, own)
        if shared is own:
            try:
                with self._calling:
                    with self._guard:
                        del self._next[question]
                    own.set_result(call())
            # Those who wait must hear of an interrupt too.
            except BaseException as error:  # noqa: BLE001
                with self._guard:
                    if self._next.get(question) is own:
                        del self._next[question]
                own.set_exception(error)
        return shared.result()
