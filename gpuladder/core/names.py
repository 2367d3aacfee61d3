"""The one parser for the names of stacks and machines."""

import hashlib
import re
from dataclasses import dataclass

from gpuladder.core.errors import SettingsError

# Leaves room, in a host name's 63 characters, for "epm-" and a suffix that tells two owners' machines apart.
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
        return short_name(self.stack)


def short_name(stack: str) -> str:
    """The shortest way to name the stack to the `gpuladder` command."""
    return stack.removeprefix("issue-")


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
    """Whether the name looks like one of gpuladder's. That makes its cost count, but never proves that it is ours."""
    return bool(_MANAGED.fullmatch(name))


def as_label(text: str) -> str:
    """The text as a cloud's label can hold it. Owners are compared in this form, since a marker may have no other."""
    return re.sub(r"[^a-z0-9_-]", "_", text.lower())[:63]


def component_id(name: str, *place: str) -> str:
    """Names a component in a form that every cloud accepts. `place` is whatever else makes it unique."""
    digest = hashlib.sha256(repr((name, *place)).encode()).hexdigest()[:6]
    return f"{_slug(name)}-{digest}".lstrip("-")


def component_machine_name(stack: str, component: str) -> str:
    return "-".join(filter(None, ("epm", _slug(stack), component)))


def is_issue_stack(stack: str) -> bool:
    return bool(_STACK.fullmatch(stack)) and len(stack) <= MAX_STACK_LENGTH


def attempt_group(stack: str) -> str:
    """Stacks of one group share the day's attempts: those of one issue, or any other stack by itself."""
    return f"issue-{parse_stack(stack).issue}" if is_issue_stack(stack) else f"stack-{as_label(stack)}"


def _slug(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower())[:20].strip("-")
