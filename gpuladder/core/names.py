"""The one parser for the names of stacks and machines."""

import re
from dataclasses import dataclass

from gpuladder.core.errors import SettingsError

# Leaves room, in GCP's 63 characters, for "epm-" and the tail that parts two owners' VMs.
MAX_STACK_LENGTH = 50

_STACK = re.compile(r"issue-([1-9][0-9]*)(?:-[a-z0-9]+)*")
_MANAGED = re.compile(r"(?:pod|epm-issue)-[0-9]+(?:-.+)?")


@dataclass(frozen=True)
class StackName:
    stack: str
    issue: int

    @property
    def machine(self) -> str:
        return f"epm-{self.stack}"

    @property
    def short(self) -> str:
        return self.stack.removeprefix("issue-")


def parse_stack(text: str) -> StackName:
    match = _STACK.fullmatch(text)
    if not match or len(text) > MAX_STACK_LENGTH:
        raise SettingsError(
            f"The stack name {text[:80]!r} is not issue-<N> or issue-<N>-<suffix> (lowercase letters, digits "
            f"and hyphens, at most {MAX_STACK_LENGTH} characters). Try `pulumi stack init issue-156`."
        )
    return StackName(text, int(match[1]))


def bare_stack(listed: str) -> str:
    """Pulumi Cloud lists a stack as ORGANIZATION/NAME, unless it is in the user's default organization."""
    return listed.rpartition("/")[2]


def parse_name(text: str, suffix: str | None = None) -> StackName:
    """A machine as a person names it: 156, issue-156 or epm-issue-156, each with an optional suffix."""
    bare = re.sub(r"^(epm-)?issue-", "", text.strip().lower())
    try:
        return parse_stack(f"issue-{bare}" + (f"-{suffix.strip().lower()}" if suffix else ""))
    except SettingsError:
        given = repr(text[:80]) + (f" with the suffix {suffix[:80]!r}" if suffix else "")
        raise SettingsError(
            f"{given} names no machine. Write 156, issue-156 or epm-issue-156, with an optional -suffix of "
            f"letters, digits and hyphens ({MAX_STACK_LENGTH} characters in all)."
        ) from None


def looks_managed(name: str) -> bool:
    """Good enough to count a pod's cost. Never proof of ownership."""
    return bool(_MANAGED.fullmatch(name))


def as_label(text: str) -> str:
    """As a GCP label can hold it. Owners are compared in this form, since a VM's marker has no other."""
    return re.sub(r"[^a-z0-9_-]", "_", text.lower())[:63]
