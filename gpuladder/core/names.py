"""The one parser for the names of stacks and machines."""

import hashlib
import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

from gpuladder.core.advice import Advice
from gpuladder.core.errors import SettingsError

DEFAULT_PREFIX = "epm-"
PREFIX_PATTERN = re.compile(r"[a-z][a-z0-9-]{0,19}")
# Leaves room, in a host name's 63 characters, for a suffix that tells two owners' machines apart.
MAX_MACHINE_LENGTH = 54
MAX_STACK_LENGTH = MAX_MACHINE_LENGTH - len(DEFAULT_PREFIX)

_NAME = re.compile(r"[a-z0-9](?:[a-z0-9-]*[a-z0-9])?")
_NUMBERED = re.compile(r"[0-9]+(?:-.*)?")
_ISSUE = re.compile(r"issue-([1-9][0-9]*)(?:-[a-z0-9]+)*")
_SCRIPT = re.compile(r"([^\s/'\"]+)\.(?:py|sh|ipynb|jl|R)(?![\w.])")
_MODULE = re.compile(r"\s-m\s+(?:\w+\.)*(\w+)")
_VARIABLES = re.compile(r"^(?:\s*\w+=\S*)+")
_MANAGED = re.compile(r"(?:pod|epm-issue)-[0-9]+(?:-.+)?")
_SPARE_SUFFIX = re.compile(r"-m[0-9a-f]{6}$")


@dataclass(frozen=True)
class StackName:
    stack: str
    # None for a stack that is not named after one.
    issue: int | None
    prefix: str = field(default=DEFAULT_PREFIX, compare=False)

    @property
    def machine(self) -> str:
        return self.prefix + self.stack

    @property
    def short(self) -> str:
        return short_name(self.stack)


def advice_about(stack: str, text: str) -> Advice:
    return Advice(stack, short_name(stack), text)


def spare_stack(name: str, run_id: str) -> str:
    """The stack that a run gets while that of its name has a machine which other runs need."""
    return f"{name[: MAX_STACK_LENGTH - 12].rstrip('-')}-m{run_id[-6:]}"


def without_spare_suffix(name: str) -> str:
    """For the name of a stack, or of its machine."""
    return _SPARE_SUFFIX.sub("", name)


def new_id(now: float) -> str:
    """Of a run or a make."""
    return f"{datetime.fromtimestamp(now, UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


def is_run_id(text: str) -> bool:
    return bool(re.fullmatch(r"\d{8}-\d{6}-[0-9a-f]{6}", text.strip().lower()))


def begins_a_run_id(text: str) -> bool:
    """At least as far as its hour. No issue has such a number."""
    return bool(re.fullmatch(r"20\d{6}-(\d{2,6}|\d{6}-[0-9a-f]{0,6})", text.strip().lower())) or is_run_id(text)


def short_name(stack: str) -> str:
    """The shortest way to name the stack to the `gpuladder` command."""
    return stack.removeprefix("issue-") if is_issue_stack(stack) else stack


def parse_stack(text: str, prefix: str = DEFAULT_PREFIX) -> StackName:
    if not _NAME.fullmatch(text) or len(text) > MAX_STACK_LENGTH:
        raise SettingsError(
            f"The stack name {text[:80]!r} is one that a cloud would refuse. Use lowercase letters, digits and inner "
            f"hyphens, at most {MAX_STACK_LENGTH} characters, such as tokenise or issue-<N>."
        )
    if (meant := _stack_meant_by(text)) != text:
        raise SettingsError(
            f"The stack name {text!r} could not be told from {meant!r}, which is how `gpuladder` reads it. Use "
            f"`pulumi stack init {meant}`: a number stands for issue-<N>, and {DEFAULT_PREFIX} comes before any name."
        )
    issue = _ISSUE.fullmatch(text)
    return StackName(text, int(issue[1]) if issue else None, prefix)


def machine_name(stack: str, prefix: str) -> str:
    """Refuses a name that a cloud would have to cut short, since two could then read alike."""
    if len(name := prefix + stack) > MAX_MACHINE_LENGTH:
        raise SettingsError(
            f"The machine's name {name!r} has {len(name)} characters, and a cloud leaves room for "
            f"{MAX_MACHINE_LENGTH}. Shorten `namePrefix` or the stack's name."
        )
    return name


def bare_stack(listed: str) -> str:
    """Pulumi Cloud lists a stack as ORGANIZATION/NAME, unless it is in the user's default organization."""
    return listed.rpartition("/")[2]


def parse_name(text: str, suffix: str | None = None) -> StackName:
    """A machine as a person names it: tokenise or epm-tokenise; 156, issue-156 or epm-issue-156."""
    stack = _stack_meant_by(text.strip().lower()) + (f"-{suffix.strip().lower()}" if suffix else "")
    try:
        return parse_stack(stack)
    except SettingsError:
        given = repr(text[:80]) + (f" with the suffix {suffix[:80]!r}" if suffix else "")
        raise SettingsError(
            f"{given} names no machine. Use letters, digits and inner hyphens ({MAX_STACK_LENGTH} characters in all), "
            "as in tokenise. 156, issue-156 and epm-issue-156 all name the stack issue-156."
        ) from None


def name_for_a_run(checkout: str, command: Sequence[str]) -> str:
    """Such as spirals-train. Two scripts or two repositories get two names, and neither is likely to be a job's."""
    line = " ".join(command)
    found = _SCRIPT.search(line) or _MODULE.search(line) or re.search(r"([^\s/=]+)(?:\s|$)", _VARIABLES.sub("", line))
    name = "-".join(filter(None, (_slug(checkout), _slug(found[1]) if found else ""))) or "run"
    return name if name == _stack_meant_by(name) else f"run-{name}"


def _stack_meant_by(text: str) -> str:
    bare = text.removeprefix(DEFAULT_PREFIX)
    return f"issue-{bare}" if _NUMBERED.fullmatch(bare) else bare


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


def component_machine_name(stack: str, component: str, prefix: str = DEFAULT_PREFIX) -> str:
    return machine_name("-".join(filter(None, (_slug(stack), component))), prefix)


def is_issue_stack(stack: str) -> bool:
    return bool(_ISSUE.fullmatch(stack)) and len(stack) <= MAX_STACK_LENGTH


def attempt_group(stack: str) -> str:
    """Stacks of one group share the day's attempts: those of one issue, or any other stack by itself."""
    return f"issue-{parse_stack(stack).issue}" if is_issue_stack(stack) else f"stack-{as_label(stack)}"


def _slug(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower())[:20].strip("-")
