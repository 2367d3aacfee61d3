"""The user's .env: what is in it, what must not leave this computer, and how it is written on the machine."""

import io
import re
import shlex
from collections.abc import Mapping

from dotenv.parser import parse_stream

from gpuladder.core.errors import SettingsError
from gpuladder.core.job_settings import MAX_VALUE_BYTES

MAX_FILE_BYTES = 256 * 1024

GIT_TOKENS = ("GITHUB_TOKEN", "GH_TOKEN")
ENTERPRISE_TOKENS = ("GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN")

# These describe the user's own computer, or are the shell's or ours. They stay in .env but are not exported.
_NOT_EXPORTED = re.compile(
    r"PATH|HOME|USER|SHELL|PWD|IFS|E?UID|PPID|SHELLOPTS|BASH\w*|CUDA_VISIBLE_DEVICES"
    r"|CDPATH|POSIXLY_CORRECT|GLOBIGNORE|EXECIGNORE|FUNCNEST|TMOUT|SHLVL|OPTIND|RANDOM|SRANDOM|HISTCMD|GROUPS"
    r"|GPULADDER_(WORKSPACE|CHECKOUT|NETWORK_DISK|SESSION|STEP)"
)
# Shorter values, such as 1 or yes, would blot out ordinary output and hide nothing.
MIN_MASKED = 4
# A shorter credential is a word that an unrelated value may hold by chance.
_MIN_RECOGNISED = 12


def parse_env(data: bytes, path: str) -> dict[str, str]:
    """Values are literal: `$` expands nothing. An error names the line but never shows it."""
    if len(data) > MAX_FILE_BYTES:
        raise SettingsError(f"{path} is larger than the limit of {MAX_FILE_BYTES // 1024} KiB.")
    try:
        text = io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig").read()
    except UnicodeDecodeError:
        raise SettingsError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    if "\0" in text:
        raise SettingsError(f"{path} holds NUL bytes, as UTF-16 does. Save it as UTF-8.")
    values = {}
    for entry in parse_stream(io.StringIO(text)):
        source = entry.original.string
        line = entry.original.line + source[: len(source) - len(source.lstrip())].count("\n")
        if entry.key is None and not entry.error:
            continue
        if entry.key is None or entry.value is None or not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", entry.key):
            raise SettingsError(
                f"{path}, line {line}, is not NAME=value. A name has letters, digits and _; a value with several "
                "lines or a # goes in quotes, and each quote must be closed."
            )
        if len(entry.value.encode()) > MAX_VALUE_BYTES:
            raise SettingsError(f"{path}, line {line}: {entry.key} is over {MAX_VALUE_BYTES // 1024} KiB.")
        if _is_misread_path(source.partition("=")[2].strip()):
            raise SettingsError(
                f"{path}, line {line}: {entry.key} looks like a Windows path in quotes, where a backslash starts an "
                "escape (\\n is a line break). Write it without quotes, or double every backslash."
            )
        values[entry.key] = entry.value
    return values


def _is_misread_path(written: str) -> bool:
    """Whether a quoted value has backslashes that its writer cannot have meant as escapes."""
    if re.match(r"""["']\\\\\w[\w.$-]*\\(?!\\)""", written):
        return True
    if not (quoted := re.match(r'"((?:\\.|[^"\\])*)"', written, re.DOTALL)):
        return False
    escapes = set(re.findall(r"\\(.)", quoted[1], re.DOTALL))
    like_a_path = re.match(r"(?:[A-Za-z]:|\.{1,2}|~|%\w+%)\\(?!\\)", quoted[1]) or escapes - set("\\\"'abfnrtv")
    return bool(escapes & set("abfv") or (like_a_path and escapes & set('nrt"')))


def token_in(*sources: Mapping[str, str], enterprise: bool = False) -> str:
    """The git token. As in GitHub's own CLI, an Enterprise server may have a separate one, used only there."""
    names = (ENTERPRISE_TOKENS, GIT_TOKENS) if enterprise else (GIT_TOKENS,)
    return next(filter(None, (source.get(n, "").strip() for kind in names for source in sources for n in kind)), "")


def for_machine(
    values: Mapping[str, str], environ: Mapping[str, str], credentials: tuple[str, ...], *, git_token: bool
) -> dict[str, str]:
    """The values that may go to a machine: all but the named credentials, whatever name a copy of one has."""
    names = credentials if git_token else credentials + GIT_TOKENS + ENTERPRISE_TOKENS
    secrets = {source.get(name, "").strip() for name in names for source in (values, environ)}
    secrets = {secret for secret in secrets if len(secret) >= _MIN_RECOGNISED}
    return {
        name: value
        for name, value in values.items()
        if name.upper() not in names and not any(secret in value for secret in secrets)
    }


def as_dotenv(values: Mapping[str, str]) -> str:
    """The text of a .env file. It uses single quotes where possible, since all readers agree on those."""
    lines = []
    for name, value in values.items():
        if re.search(r"['\r]|\\\\|\\\Z", value):
            escaped = value.replace("\\", "\\\\").replace('"', '\\"').replace("\r", "\\r")
            lines.append(f'{name}="{escaped}"\n')
        else:
            lines.append(f"{name}='{value}'\n")
    return "".join(lines)


def exported(values: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in values.items() if not _NOT_EXPORTED.fullmatch(name)}


def as_exports(values: Mapping[str, str]) -> str:
    return "".join(f"export {name}={shlex.quote(value)}\n" for name, value in exported(values).items())


def as_masks(*secrets: str) -> str:
    """The texts to hide in a step's output, one to a line. The longest come first, since one may contain another."""
    lines = {line.strip() for secret in secrets for line in secret.splitlines()}
    # Quoting, as in `cat .env` or `set -x`, breaks a value at these characters.
    lines |= {part for line in lines for part in re.split(r"['\"\\]", line)}
    return "".join(f"{line}\n" for line in sorted(lines, key=lambda s: (-len(s), s)) if len(line) >= MIN_MASKED)
