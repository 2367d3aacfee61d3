"""The inputs of the run that the engine has started."""

from pathlib import Path

import pulumi
from pulumi.runtime.config import CONFIG, get_config_env

from components.inputs import Inputs, inputs_for
from components.refusals import refusing
from ladder.config import bare_keys
from providers.pulumi_login import refuse_temporary_account


@refusing
def read_inputs() -> Inputs:
    refuse_temporary_account(Path.cwd())
    config = bare_keys(get_config_env() | CONFIG.get(), pulumi.get_project())
    return inputs_for(pulumi.get_stack(), config, Path.cwd())
