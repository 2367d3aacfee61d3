"""`providers.settings_file` of the first release."""

from gpuladder.config.settings_file import config_in, project_file, stack_config, stack_path

__all__ = ["config_in", "project_file", "stack_config", "stack_path"]
