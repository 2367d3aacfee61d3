"""`cli.project` of the first release."""

from gpuladder.engine.project import ProjectFolder as Project
from gpuladder.engine.project_setup import find_project, write_project

__all__ = ["Project", "find_project", "write_project"]
