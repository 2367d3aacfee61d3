"""Opens a state's secrets with its passphrase, without starting Pulumi.

Relies on how Pulumi's passphrase provider stores them. Its salt is v1:SALT:v1:NONCE:CIPHERTEXT, the last three being a
known word, and each secret is v1:NONCE:CIPHERTEXT, under AES-GCM with the key that the passphrase and SALT give."""

import os
from base64 import b64decode
from functools import cache
from typing import Any

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.pbkdf2 import PBKDF2HMAC

# The key by which Pulumi marks a value of a special type, and the mark of a secret.
_TYPE, _SECRET = "4dabf18193072939515e22adb298388d", "1b47061264138c4ac30d75fd1eb44270"


def salt_of(deployment: dict[str, Any]) -> str:
    """Empty for a state that no passphrase has encrypted."""
    provider = deployment.get("secrets_providers") or {}
    return str((provider.get("state") or {}).get("salt", "")) if provider.get("type") == "passphrase" else ""


def cipher_for(passphrase: str, stored_salt: str) -> AESGCM | None:
    """None for a wrong passphrase. Raises ValueError for a salt of an unknown form."""
    version, salt, known_word = stored_salt.split(":", 2)
    if version != "v1":
        raise ValueError(version)
    cipher = AESGCM(derived_key(os.fsencode(passphrase), b64decode(salt)))
    try:
        _decrypt(cipher, known_word)
    except InvalidTag:
        return None
    return cipher


@cache
def derived_key(passphrase: bytes, salt: bytes) -> bytes:
    """It takes a fifth of a second, by design."""
    return PBKDF2HMAC(SHA256(), 32, salt, 1_000_000).derive(passphrase)


def with_secrets_shown(deployment: dict[str, Any], passphrase: str) -> dict[str, Any] | None:
    """What `pulumi stack export --show-secrets` gives. None where only Pulumi can tell that, or what is wrong."""
    try:
        cipher = cipher_for(passphrase, salt_of(deployment))
        return _shown(deployment, cipher) if cipher else None
    except (ValueError, InvalidTag):
        return None


def _shown(value: Any, cipher: AESGCM) -> Any:
    if isinstance(value, list):
        return [_shown(item, cipher) for item in value]
    if not isinstance(value, dict):
        return value
    if value.get(_TYPE) == _SECRET and "ciphertext" in value:
        return {_TYPE: _SECRET, "plaintext": _decrypt(cipher, value["ciphertext"]).decode()}
    return {key: _shown(item, cipher) for key, item in value.items()}


def _decrypt(cipher: AESGCM, stored: str) -> bytes:
    version, nonce, encrypted = stored.split(":")
    if version != "v1":
        raise ValueError(version)
    return cipher.decrypt(b64decode(nonce), b64decode(encrypted), None)
