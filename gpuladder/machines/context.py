"""What every operation on machines and runs works with."""

import copy
import threading
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from gpuladder.core.caller import Caller
from gpuladder.core.clock import Clock
from gpuladder.core.costs import CostRecord
from gpuladder.core.events import Started
from gpuladder.core.records import Address, Claim
from gpuladder.core.reporter import Reporter
from gpuladder.core.reports import ReapedStack
from gpuladder.core.run_history import RunHistory
from gpuladder.core.run_record import EndReason
from gpuladder.engine.backend import Backend
from gpuladder.engine.cost_book import CostBook
from gpuladder.engine.project import ProjectFolder
from gpuladder.engine.state import StackState
from gpuladder.lanes.opened import Lanes
from gpuladder.lanes.settings import Settings
from gpuladder.machines.stores import ProjectStores
from gpuladder.remote.host import Host


class RunsOfMachines(Protocol):
    """What the machines' side asks of the runs' side, which lies above it."""

    def remember(self, context: "Context", state: StackState) -> None:
        """Makes sure that the store has the state's run, before the state is destroyed."""

    def save_results(self, context: "Context", state: StackState, reason: EndReason, fetch: bool) -> None:
        """As `core.gate.StackAtGate.save_results`."""

    def tend(self, context: "Context", state: StackState, has_machine: bool, dry_run: bool) -> ReapedStack | None:
        """Recovers the stack's lost runs, and releases its machine if they are over. None says that nothing was due."""

    def cost_records(self, context: "Context", state: StackState) -> list[CostRecord]:
        """What only its runs tell of the machine's cost: their traffic, and when it was to end after them."""


class Context:
    """Made afresh for each call, so that calls share no connection and can run in different threads."""

    def __init__(self, project: ProjectFolder, caller: Caller, runs: RunsOfMachines) -> None:
        self.project, self.caller, self.runs = project, caller, runs
        self.backend = Backend(project, caller.reporter)
        self.stores = ProjectStores(project)
        self.costs = CostBook(project.folder, caller)
        self.lanes = Lanes(caller, project.folder, self.costs.add)
        # A login that the caller holds open, for whatever else has to reach that machine meanwhile.
        self.lent_login: Host | None = None
        # Called when a stopped machine that was started for its disk is about to be stopped again.
        self.before_stopping_again: Callable[[Claim, Address], None] | None = None
        # Given a run and its number of nodes: whether this client stays, to end a group that cannot end itself.
        self.attends: Callable[[RunHistory, int], bool] = lambda _run, _nodes: False
        # The folder whose results/ a pull goes to, unless it is told another place.
        self.results_root = Path()

    @property
    def clock(self) -> Clock:
        return self.caller.clock

    @property
    def reporter(self) -> Reporter:
        return self.caller.reporter

    def for_worker(self, stack: str, abandoned: threading.Event | None = None) -> "Context":
        """For a thread that deals with one of several stacks. It has its own connections, and labels its events."""
        worker = copy.copy(self)
        worker.caller = self.caller.about(stack, abandoned.is_set if abandoned else bool)
        worker.lanes = Lanes(worker.caller, self.project.folder, self.costs.add)
        return worker

    def reporting_to(self, reporter: Reporter) -> "Context":
        other = copy.copy(self)
        other.caller = replace(self.caller, reporter=reporter)
        return other

    def also_on_a_started_disk(self, action: Callable[[Claim, Address], None]) -> "Context":
        other = copy.copy(self)
        other.before_stopping_again = action
        return other

    def settings_of(self, state: StackState) -> Settings:
        """The stack's, with what a job has asked of its machine. Only a state that has its secrets tells that."""
        stack = state.name.stack
        return self.project.settings(stack, state.overrides.in_force(self.project.own(stack)))

    def started(self, what: str) -> None:
        self.reporter.emit(Started(text=what))
