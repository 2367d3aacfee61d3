"""What a machine runs for a job. A single one gets the nodes' variables too, so that one command suits any number."""

from gpuladder.agent.assignment import Assignment
from gpuladder.agent.folder import RunFolder
from gpuladder.agent.nodes import ray
from gpuladder.agent.nodes.variables import defaults_script, variables_of
from gpuladder.agent.processes import command_script


class Command:
    def __init__(self, job: Assignment, folder: RunFolder) -> None:
        self._job, self._folder = job, folder

    def script(self, attempt: int) -> str:
        return self.script_for(attempt, ray.command_of(self._job))

    def script_for(self, attempt: int, line: str) -> str:
        """Runs another shell line as it would the command."""
        job, folder = self._job, self._folder
        return command_script(job, attempt, line, variables_of(job, folder), defaults_script(job, folder))

    def clean_up(self) -> None:
        ray.clean_up(self._job)
