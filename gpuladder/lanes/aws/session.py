"""botocore's session, held to `awsProfile`: an S3 vendor's key and endpoint in the environment never reach it."""

import os
from functools import cache
from typing import Any

from botocore.config import Config
from botocore.credentials import create_credential_resolver
from botocore.loaders import Loader, create_loader
from botocore.session import Session

from gpuladder.core.errors import CredentialsError
from gpuladder.lanes.aws.settings import ENVIRONMENT
from gpuladder.local.http import CONNECT_SECONDS, REPLY_SECONDS, USER_AGENT
from gpuladder.local.proxies import is_loopback

# Where botocore looks for a key once a profile has none. A profile's `credential_source` can still name a role.
_NOT_THE_PROFILE = ("container-role", "boto-config", "ec2-credentials-file")
_METADATA_SERVICE = "iam-role"


class ProfileSession(Session):
    """The clients with which botocore itself assumes a role or renews an SSO login come from here too."""

    def __init__(self, profile: str, region: str) -> None:
        """A role is assumed in `region`."""
        self._is_named = profile != ENVIRONMENT
        super().__init__(profile=profile if self._is_named else None)
        self.register_component("data_loader", _loader())
        self.register("before-sign.ec2.RunInstances", _encode_body)
        self.set_config_variable("ignore_configured_endpoint_urls", True)
        # `auto` asks the metadata service where we are.
        self.set_config_variable("defaults_mode", "legacy")
        if self.get_scoped_config().keys() >= {"mfa_serial", "role_arn"}:
            raise CredentialsError(
                f"The AWS profile {self.profile} asks for an MFA code, which nobody can type into Pulumi or the "
                "reaper. Use SSO, or a profile whose `credential_process` prints a key."
            )
        chain = create_credential_resolver(self, region_name=region)
        for source in (_METADATA_SERVICE, *(_NOT_THE_PROFILE if self._is_named else ())):
            chain.remove(source)
        self.register_component("credential_provider", chain)

    def create_client(self, service_name: str, *arguments: Any, **options: Any) -> Any:
        endpoint = options.get("endpoint_url") or self._endpoint(service_name)
        ours = Config(
            connect_timeout=CONNECT_SECONDS,
            read_timeout=REPLY_SECONDS,
            # botocore would send a launch again after any 5xx, which is also how EC2 says that it has no capacity.
            retries={"total_max_attempts": 1, "mode": "standard"},
            user_agent_extra=USER_AGENT,
            proxies={} if endpoint and is_loopback(endpoint) else None,
        )
        config = ours.merge(options["config"]) if options.get("config") else ours
        options |= {"endpoint_url": endpoint, "config": config}
        return super().create_client(service_name, *arguments, **options)

    def secret_keys(self) -> set[str]:
        """The lasting ones with which it rents: its own, or that with which it assumes its role."""
        profiles = self.full_config["profiles"]
        named = (self.get_scoped_config(), profiles.get(self.get_scoped_config().get("source_profile"), {}))
        found = {profile.get("aws_secret_access_key") for profile in named}
        return set(filter(None, [*found, None if self._is_named else os.environ.get("AWS_SECRET_ACCESS_KEY")]))

    def _endpoint(self, service: str) -> str | None:
        """One that is set for this service, or the named profile's for all. AWS_ENDPOINT_URL is a store's."""
        key, profile = service.replace("-", "_"), self.get_scoped_config()
        by_service = self.full_config.get("services", {}).get(profile.get("services"), {}).get(key, {})
        for_all = profile.get("endpoint_url")
        # A profile that the environment has chosen may be a store's too.
        for_all = for_all if for_all and (self._is_named or is_loopback(for_all)) else None
        return os.environ.get(f"AWS_ENDPOINT_URL_{key.upper()}") or by_service.get("endpoint_url") or for_all


def _encode_body(**event: Any) -> None:
    """botocore would encode a launch's user data twice: to sign it, and to send it."""
    event["request"].data = event["request"].body


@cache
def _loader() -> Loader:
    """EC2's description takes a tenth of a second to read."""
    return create_loader()
