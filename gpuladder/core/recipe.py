"""Recipe: what `rerun` and `diff` need of a run beside its record. It has no secret, and is a stored format."""

from typing import Any

from gpuladder.core.records import Record


class Recipe(Record):
    # The keys of the layers that hold its source, the oldest first. Empty where a machine cloned it.
    code: tuple[str, ...] = ()
    # By key, those that were set and may change a result, unless the record's job has them.
    settings: dict[str, Any] = {}
    # The settings, its job's included, that were its own and not the project's.
    own_keys: tuple[str, ...] = ()
    # Those that are left out, since they may hold a secret.
    withheld_keys: tuple[str, ...] = ()
    # The names of the variables that its .env gave it.
    env_file_names: tuple[str, ...] = ()
