"""`cli.project` of the first release."""

from gpuladder.engine.project import Project, find_project, write_project

__all__ = ["Project", "find_project", "write_project"]
