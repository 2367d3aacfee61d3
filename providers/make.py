"""The make that a stack's setting `job` has asked for. Its jobs' machines have stacks of their own."""

import os
from pathlib import Path

import pulumi
from pulumi.dynamic import CreateResult, Resource

from gpuladder.engine.internals.language_host import forget_the_stacks_config
from gpuladder.engine.project_setup import find_project
from providers.resource import CALLER, Props, Provider, plain_errors


class MakeProvider(Provider):
    def create(self, props: Props) -> CreateResult:
        return CreateResult("make", {"stack": props["stack"]})

    @plain_errors
    def delete(self, _id: str, props: Props) -> None:
        """Ends what an interrupted `up` has left running."""
        from gpuladder.runs.context import new_context
        from gpuladder.runs.make.of_a_stack import cancel_makes_of

        forget_the_stacks_config(os.environ)
        cancel_makes_of(new_context(find_project(Path.cwd()), CALLER), props["stack"])


class Make(Resource, module="gpuladder", name="Make"):
    def __init__(self, name: str) -> None:
        super().__init__(MakeProvider(), name, {"stack": pulumi.get_stack()})
