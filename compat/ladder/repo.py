"""`ladder.repo` of the first release."""

from gpuladder.config.repo import Repo, parse_repo

__all__ = ["Repo", "parse_repo"]
