"""Passes calls written against the first release on to today's code, whose names and arguments differ."""

import functools
import inspect
from collections.abc import Callable, Mapping
from operator import attrgetter
from typing import Any, TypeVar

from gpuladder.core.clock import Clock
from gpuladder.core.events import Event

T = TypeVar("T")
# Today's name for a method, and the release's.
_LANE = {
    "verify_account": "enrol",
    "quote": "survey",
    "await_start": "await_arrival",
    "login_and_workspace": "seat",
    "delete_leftovers": "tidy",
}
_JOURNAL = {"unconfirmed_creates": "doubts", "record_create": "note"}


class TodaysClock(Clock):
    """Wraps a clock that has only the release's `now`, `sleep` and `say`."""

    def __init__(self, clock: Any) -> None:
        self._clock = clock

    def now(self) -> float:
        return float(self._clock.now())

    def sleep(self, seconds: float) -> None:
        self._clock.sleep(seconds)

    def raise_if_cancelled(self) -> None:
        self._clock.sleep(0)

    def emit(self, event: Event) -> None:
        self._clock.say(event.line)


class _Renamed:
    """Wraps an object whose methods may have the release's names. `missing` stands in for those that it lacks."""

    def __init__(self, target: object, names: Mapping[str, str], **missing: object) -> None:
        self._target, self._names, self._missing = target, names, missing

    def __getattr__(self, name: str) -> Any:
        todays = getattr(self._target, name, self._missing.get(name))
        return getattr(self._target, self._names.get(name, name), todays)


def _todays_lane(lane: object, clock: Any) -> _Renamed:
    return _Renamed(lane, _LANE, now=lambda: clock.now(), host_key_settle_seconds=0)


# By a parameter's name, what makes today's argument of the release's. Each is also given the call's clock.
_CONVERTERS: dict[str, Callable[[Any, Any], object]] = {
    "clock": lambda clock, _: TodaysClock(clock),
    "lane": _todays_lane,
    "open_lane": lambda open_lane, clock: lambda site: _todays_lane(open_lane(site), clock),
    # A journal of the release's records no hand-overs, so every machine counts as handed over and is kept.
    "journal": lambda journal, _: _Renamed(journal, _JOURNAL, hand_over=id, never_handed_over=lambda _: False),
}


def forward(function: Callable[..., T], **keywords: str) -> Callable[..., T]:
    """The function, taking the release's clocks, lanes and journals. `keywords` maps its parameters to today's."""
    signature = inspect.signature(function)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> T:
        bound = signature.bind(*args, **{keywords.get(name, name): value for name, value in kwargs.items()})
        given = dict(bound.arguments)
        converted = {name: _CONVERTERS[name](given[name], given.get("clock")) for name in given.keys() & _CONVERTERS}
        bound.arguments.update(converted)
        return function(*bound.args, **bound.kwargs)

    releases = {today: release for release, today in keywords.items()}
    parameters = [item.replace(name=releases.get(name, name)) for name, item in signature.parameters.items()]
    vars(call)["__signature__"] = signature.replace(parameters=parameters)
    return call


def add_names(kind: type, **names: str) -> None:
    """Gives one of today's classes the release's names too, since today's code makes its instances."""
    for release, today in names.items():
        setattr(kind, release, property(attrgetter(today)))


def add_lane_names(kind: type) -> None:
    for today, release in _LANE.items():
        setattr(kind, release, getattr(kind, today))
