"""One node's attempt from its beginning: it serves the others, is prepared, meets them, and then supervises."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from gpuladder.agent.assignment import Assignment
from gpuladder.agent.ending import ENDED_FOR, end_before_the_command
from gpuladder.agent.folder import RunFolder
from gpuladder.agent.gpus import use_only
from gpuladder.agent.input_order import InputError
from gpuladder.agent.inputs.cache import InputCache
from gpuladder.agent.log import masked
from gpuladder.agent.nodes.following import Following
from gpuladder.agent.nodes.group import Group
from gpuladder.agent.nodes.head import HeadSupervisor
from gpuladder.agent.nodes.head_store import offer_the_store
from gpuladder.agent.nodes.inputs import copy_inputs, from_the_client, offer_inputs
from gpuladder.agent.nodes.meeting import Meeting, answer_the_meeting, labelled
from gpuladder.agent.nodes.node import Node
from gpuladder.agent.nodes.worker import WorkerSupervisor
from gpuladder.agent.preparing import NotPreparedError
from gpuladder.agent.readiness import get_ready
from gpuladder.core.run_record import AttemptRecord, EndReason

_HAS_MET = "has-met"


def take_part(
    folder: RunFolder, job: Assignment, checkout: Path, restarted: bool, got_term: Callable[[], bool]
) -> None:
    """`checkout` is the machine's own, and `job.checkout` the working folder."""
    node = Node(job, folder, restarted)
    (_lead if node.rank == 0 else _follow)(node, checkout, restarted, got_term)


def _lead(node: Node, checkout: Path, restarted: bool, got_term: Callable[[], bool]) -> None:
    job, folder, group = node.job, node.folder, Group(node)
    offer_inputs(node)
    offer_the_store(node)
    meeting, failure = Meeting(group), node.serve()

    def release(final: AttemptRecord) -> None:
        # The workers of a later attempt may hold what the earlier ones have written.
        group.release(final, group.workers if job.attempt == 1 or job.store else ())

    try:
        if not node.read(_HAS_MET):
            if (record := folder.known_record()).ended:
                raise NotPreparedError(record.end_reason or EndReason.SETUP_FAILED, record.detail)
            if failure:
                raise NotPreparedError(EndReason.SETUP_FAILED, failure)
            job = _prepare_the_head(node, meeting, checkout, restarted)
            answer_the_meeting(node, job)
            meeting.hold()
            node.write(_HAS_MET, True)
    except NotPreparedError as error:
        end_before_the_command(folder, job, error, release)
        return
    finally:
        InputCache(folder.workspace, job.inputs, job.run_id).release()
    use_only(job, folder.gpu_positions())
    HeadSupervisor(group, job, restarted, got_term).run()


def _prepare_the_head(node: Node, meeting: Meeting, checkout: Path, restarted: bool) -> Assignment:
    if node.folder.read("prepared"):
        return node.job
    # To put an input in its place may take it out of the cache.
    if from_the_client(node.job):
        meeting.wait_for(lambda state: state.has_inputs, "copy the inputs")
    try:
        return get_ready(node.folder, node.job, checkout, restarted, meeting.interruption)
    except NotPreparedError as error:
        if error.reason == EndReason.MACHINE_LOST:
            meeting.check()
        if error.reason in ENDED_FOR or error.reason == EndReason.DECLINED:
            raise
        node.folder.update(failed_node=0)
        raise NotPreparedError(error.reason, f"node 0: {error}", labelled(0, error.output)) from None


def _follow(node: Node, checkout: Path, restarted: bool, got_term: Callable[[], bool]) -> None:
    job, folder, following = node.job, node.folder, Following(node)
    if (failure := node.serve()) and not node.state.is_prepared:
        alone = replace(job, store=None, notify="")
        end_before_the_command(folder, alone, NotPreparedError(EndReason.SETUP_FAILED, failure))
        return
    if not folder.read("prepared") and not node.state.is_done:
        try:
            job = _prepare_a_worker(following, checkout, restarted)
        except NotPreparedError as error:
            said = {"failure_detail": masked(str(error), job.masks)}
            said["failure_output"] = masked(os.fsdecode(error.output), job.masks)
            node.publish(failure=error.reason, is_done=True, **said)
    InputCache(folder.workspace, job.inputs, job.run_id).release()
    if node.state.failure:
        is_saved = following.await_release()
        following.leave(saved=is_saved or job.attempt == 1)
        return
    answer_the_meeting(node, job)
    use_only(job, folder.gpu_positions())
    supervisor = WorkerSupervisor(following, job, restarted, got_term)
    node.publish(has_inputs=True, is_prepared=True)
    supervisor.run()


def _prepare_a_worker(following: Following, checkout: Path, restarted: bool) -> Assignment:
    node = following.node

    def interruption() -> EndReason | None:
        is_over = node.orders.ending or following.is_alone()
        return node.folder.requested() or (EndReason.MACHINE_LOST if is_over else None)

    def check() -> None:
        if reason := interruption():
            raise NotPreparedError(reason, "")

    try:
        copy_inputs(node, following.head.ask, check)
    except InputError as error:
        raise NotPreparedError(EndReason.INPUT_FAILED, str(error)) from None
    node.publish(has_inputs=True)
    return get_ready(node.folder, node.job, checkout, restarted, interruption)
