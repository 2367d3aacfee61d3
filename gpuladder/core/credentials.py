"""Tells a credential from an ordinary variable, by its name or by its value."""

import re

# How well-known services begin or shape their keys.
_KEY = re.compile(
    r"(?<![A-Za-z0-9])(?:"
    r"(?:hf|api_org)_[A-Za-z0-9]{30,}|gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{30,}|glpat-[\w-]{20,}"
    r"|sk-(?:ant|proj|or|svcacct)-[\w-]{20,}|sk-[A-Za-z0-9]{32,}|[sr]k_live_[A-Za-z0-9]{20,}|xox[abprs]-[\w-]{20,}"
    r"|(?:AKIA|ASIA)[A-Z0-9]{16}\b|AIza[\w-]{35}|ya29\.[\w-]{20,}|(?:rpa|gsk|r8|npm)_[A-Za-z0-9]{30,}"
    r"|wandb_v1_\w{30,}|pul-[0-9a-f]{40}|(?:nvapi|pypi)-[\w-]{50,}|eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{8,}"
    r")"
    r"|-----BEGIN [A-Z ]*PRIVATE KEY"
    r"|://[^\s/:@]*:(?![\"']?[$`])[^\s/@]+@"
    r"|hooks\.slack\.com/services/\w+/\w+/\w+|discord(?:app)?\.com/api/webhooks/\d+/[\w-]+"
    r"|[?&](?i:sig|x-amz-signature|x-goog-signature|access_token|api_?key|token)=[\w%+/=.-]{16,}"
)
# With its lines as they are, in JSON or in a patch.
_PRIVATE_KEY = re.compile(
    r"-----BEGIN [A-Z ]*PRIVATE KEY-----(?:(?:\s|\\n)*+-?[A-Za-z0-9+/=]{16,}+)*+"
    r"(?:[\s\w+/=\\-]{0,24}-----END [A-Z ]*-----)?"
)
_SECRET_WORD = re.compile(
    r"(SECRETS?|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS?|APIKEY|AUTHORIZATION)$"
    r"|(^|_)(API|ACCESS|SECRET|PRIVATE|LICENSE|ACCOUNT|AUTH|SIGNING|ENCRYPTION|MASTER)_?KEY(_ID)?$"
    r"|(^|_)(API|ACCESS|AUTH|BEARER|SESSION|REFRESH|HF|HUB|GH|GITHUB|BOT)_?TOKEN$"
    r"|(^|_)(DB|DATABASE|SQL|MYSQL|REDIS|SMTP|FTP|SSH|ADMIN|PROXY)_(PASS|PWD)$"
)
# These also end the names of ordinary settings, such as EOS_TOKEN and SORT_KEY, so the value has a say.
_DOUBTFUL_WORD = re.compile(r"(^|_)(TOKEN|KEY|PASS|PWD|PAT|AUTH)(_\d+)?$|(^|_)(TOKEN|SECRET|PASSWORD|API_KEY)_")
_OF_A_VOCABULARY = re.compile(
    r"(^|_)(EOS|BOS|PAD|UNK|SEP|CLS|MASK|STOP|START|END|SPECIAL|IMAGE|PLACEHOLDER|INITIALIZER|PER)_TOKEN$"
)
_NO_SECRET = re.compile(
    r"(?i)|true|false|yes|no|on|off|none|null|empty|-?\d{1,5}|[\w.~/-]*\.(json|ya?ml|txt|pem|py|env)"
)
_LITERAL = r"""["']?(?![$`])([^\s"'`$;&|()<>]{8,})"""
_IN_A_COMMAND = (
    re.compile(rf"(?<![\w$-])([A-Za-z_]\w*)={_LITERAL}"),
    re.compile(rf"(?<![\w-])--([A-Za-z][\w-]*)(?:=| +(?!-)){_LITERAL}"),
)
_BY_ITS_PLACE = re.compile(r"\bwandb +login +(?:--\w+ +)*[\"']?[\w-]{40}|\bBearer +[\w.~+/-]{16,}")


def is_credential(name: str, value: str) -> bool:
    if has_key(value):
        return True
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", name).upper()
    if _NO_SECRET.fullmatch(value.strip()) or _OF_A_VOCABULARY.search(name):
        return False
    if _SECRET_WORD.search(name):
        return True
    if name.endswith("_TOKEN") or name == "TOKEN":
        return bool(re.fullmatch(r"[\w.:+/=~-]{8,}", value.strip(), re.ASCII))
    return bool(_DOUBTFUL_WORD.search(name)) and _looks_random(value.strip())


def has_key(text: str) -> bool:
    return bool(_KEY.search(text))


def without_keys(text: str) -> str:
    """Masks whatever has the shape of a well-known key."""
    return _KEY.sub("[secret]", _PRIVATE_KEY.sub("[secret]", text))


def credential_in_command(command: str) -> str | None:
    """A name for a credential that is written out in a shell line. One that the line reads from a variable is none."""
    for pattern in _IN_A_COMMAND:
        for name, value in pattern.findall(command):
            # A script's own `password=password` or `--token tokenizer` is a word, and no credential.
            if is_credential(name, value) and (name.isupper() or re.search(r"\d", value) or has_key(value)):
                return str(name).replace("-", "_").upper()
    return "TOKEN" if has_key(command) or _BY_ITS_PLACE.search(command) else None


def _looks_random(value: str) -> bool:
    """It has a long stretch of letters and digits mixed, or is a UUID."""
    stretches = re.findall(r"[A-Za-z0-9+=]{16,}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", value)
    return any(re.search(r"\d", it) and re.search(r"[A-Za-z]", it) for it in stretches)
