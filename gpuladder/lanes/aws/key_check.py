"""The check that the key which rents instances is not among the secrets that go to them."""

import os
from collections.abc import Mapping
from pathlib import Path

from gpuladder.config.settings import CommonSettings
from gpuladder.config.store_key import STORE_CREDENTIALS
from gpuladder.core.errors import CouldNotAskError, CredentialsError
from gpuladder.core.policy import Policy
from gpuladder.local.payload import read_env


def check_key_stays_here(profile: str, region: str, policy: Policy, project: Path) -> str:
    from botocore.exceptions import BotoCoreError

    from gpuladder.lanes.aws.session import ProfileSession

    settings = CommonSettings.of(policy)
    try:
        keys = ProfileSession(profile, region).secret_keys()
    except BotoCoreError as error:
        raise CouldNotAskError(str(error)) from None
    sent: dict[str, Mapping[str, str | None]] = {
        settings.env_file: (read_env(settings, project) or {}) if settings.bootstrap else {},
        "the job's secrets": {name: it or os.environ.get(name) for name, it in settings.job.secrets.items()},
        "the environment": {name: os.environ.get(name) for name in STORE_CREDENTIALS if settings.job.results},
    }
    for place, values in sent.items():
        if names := [name for name, value in values.items() if (value or "").strip() in keys]:
            raise CredentialsError(
                f"{names[0]} in {place} is the key with which `awsProfile` rents, and would go to the machine. Put a "
                "key for your bucket alone there. To send this one all the same, add aws-key to `skipChecks`."
            )
    return "the key that rents stays on this computer"
