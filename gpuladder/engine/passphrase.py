"""Whether the passphrase opens a stack. On `up` the engine checks this itself, before the program starts."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from gpuladder.config.settings_file import stack_file, stack_path
from gpuladder.core.checks import CheckWarning
from gpuladder.core.errors import CouldNotAskError, GpuladderError, SettingsError
from gpuladder.engine.backend import Backend
from gpuladder.engine.internals.secrets import cipher_for, salt_of
from gpuladder.engine.queries import WRONG_PASSPHRASE, passphrase_of

# Trying a passphrase is slow by design.
_MOST_STACKS = 8


def check_passphrase(backend: Backend, stack: str | None) -> str:
    """With no stack named, against the newest of this project's. Some of those may be teammates'."""
    stacks = [stack] if stack else _newest(backend)
    with ThreadPoolExecutor(_MOST_STACKS) as pool:
        salts = dict(zip(stacks, pool.map(lambda name: _salts(backend, name), stacks), strict=True))
        encrypted = {name: found for name, found in salts.items() if found}
        another_provider = any("secretsprovider" in stack_file(backend.project.folder, name) for name in stacks)
        if not encrypted and (another_provider or backend.url.startswith("https://")):
            return "none is needed"
        passphrase = passphrase_of(backend.project.folder)
        opened = pool.map(lambda found: all(_opens(passphrase, salt) for salt in found), encrypted.values())
        not_opened = [name for name, opens in zip(encrypted, opened, strict=True) if not opens]
    if not_opened and len(not_opened) == len(encrypted):
        raise SettingsError(f"The passphrase does not open {', '.join(not_opened)}. {WRONG_PASSPHRASE}")
    if not_opened:
        raise CheckWarning(f"it does not open {', '.join(not_opened)}")
    return f"opens {', '.join(encrypted)}" if encrypted else "is set, and will encrypt a new stack"


def _newest(backend: Backend) -> list[str]:
    paths = {name: stack_path(backend.project.folder, name) for name in backend.names()}
    here = [name for name, path in paths.items() if path.exists()]
    return sorted(here, key=lambda name: -paths[name].stat().st_mtime)[:_MOST_STACKS]


def _salts(backend: Backend, stack: str) -> set[str]:
    """The settings file has one, and so has the state. They differ where one of them was made anew."""
    salts = {stack_file(backend.project.folder, stack).get("encryptionsalt")}
    with suppress(GpuladderError, OSError, ValueError, AttributeError):
        if listed := stack if "/" in stack else backend.find(stack):
            salts.add(salt_of(backend.deployment(listed)))
    return {str(salt) for salt in salts if salt}


def _opens(passphrase: str, salt: str) -> bool:
    try:
        return cipher_for(passphrase, salt) is not None
    except ValueError:
        raise CouldNotAskError("the stack's `encryptionsalt` is not in a form that we know") from None
