"""What an instance has printed on its serial console, which only the account can read."""

import re

from gpuladder.core.errors import CloudError
from gpuladder.core.records import Machine
from gpuladder.lanes.aws.account import Account

# RSA is the last resort, since pulumi-command can seldom use it.
_KINDS = ("ssh-ed25519", "ecdsa-sha2-nistp256", "ssh-rsa")


def read_console(account: Account, region: str, machine: Machine) -> str:
    """Empty where EC2 shows none. It promises to keep a stopped instance's for only an hour."""
    try:
        return str(account.call(region, "GetConsoleOutput", InstanceId=machine.id, Latest=True).get("Output", ""))
    except CloudError:
        return ""


def host_key_in(console: str) -> str | None:
    """cloud-init prints the keys at the end of the first boot, before anybody can have logged in."""
    block = re.search(r"BEGIN SSH HOST KEY KEYS(.*?)END SSH HOST KEY KEYS", console, re.DOTALL)
    keys = (re.search(rf"({kind} AAAA[A-Za-z0-9+/]+=*)(?=\s)", block[1] if block else "") for kind in _KINDS)
    return next((key[1] for key in keys if key), None)


def words_in(console: str, since: int) -> dict[str, str]:
    """The last that the watchdog's `leave_word` has said on each key."""
    words = re.findall(r"gpuladder-word ([0-9]+) ([a-z]+) (\w+)\r*$", console, re.MULTILINE)
    return {key: text for at, key, text in words if int(at) >= since}
