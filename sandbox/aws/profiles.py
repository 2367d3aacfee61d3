"""The keys that the stand-in knows, and the config file that has a profile for each."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Key:
    id: str
    secret: str
    # Which of the sandbox's two accounts it opens.
    account: int = 0
    token: str | None = None
    expired: bool = False


_FIRST = Key("AKIASANDBOXFIRST0000", "sandbox-first-secret")
_VALID = {
    "sandbox": _FIRST,
    "sandbox-rotated": Key("AKIASANDBOXROTATED00", "sandbox-rotated-secret"),
    "sandbox-session": Key("ASIASANDBOXSESSION00", "sandbox-session-secret", token="sandbox-session-token"),
    "sandbox-expired": Key("ASIASANDBOXEXPIRED00", "sandbox-expired-secret", token="sandbox-old-token", expired=True),
    "sandbox-other": Key("AKIASANDBOXOTHER0000", "sandbox-other-secret", account=1),
}
KEYS = {key.id: key for key in _VALID.values()}
PROFILES = _VALID | {
    "sandbox-unknown": Key("AKIASANDBOXUNKNOWN00", "sandbox-unknown-secret"),
    "sandbox-wrong-secret": Key(_FIRST.id, "sandbox-wrong-secret"),
}


def config_file(endpoint: str) -> str:
    return "\n".join(
        f"[profile {name}]\nendpoint_url = {endpoint}\n"
        f"aws_access_key_id = {key.id}\naws_secret_access_key = {key.secret}\n"
        + (f"aws_session_token = {key.token}\n" if key.token else "")
        for name, key in PROFILES.items()
    )
