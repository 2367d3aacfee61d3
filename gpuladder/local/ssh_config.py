"""The files that make plain `ssh epm-issue-156` work: one folder a stack, and one file to include."""

import shlex
import shutil
from contextlib import suppress
from pathlib import Path

from gpuladder.core.records import Address, Claim, node_name
from gpuladder.local.caller import caller_here
from gpuladder.local.files import locked, state_path, write_private

# What the user's own configuration may ask of a login, and what would spoil one that is only to carry a command.
ONLY_A_COMMAND = ("ClearAllForwardings=yes", "RemoteCommand=none", "RequestTTY=no", "ForwardX11=no")


def destination(address: Address) -> list[str]:
    """The last arguments of an `ssh` to that address, before a command."""
    port, user = ["-p", str(address.port)] * bool(address.port), ["-l", address.user] * bool(address.user)
    return [*port, *user, "--", address.host]


def included_file() -> Path:
    return state_path("ssh", "config")


def ssh_command(claim: Claim) -> list[str]:
    config = state_path("ssh", _folder_name(claim)) / "config"
    return ["ssh", "-F", str(config), claim.name]


def remember(claim: Claim, address: Address, private_key: str) -> None:
    with locked("ssh-config", "the SSH config", caller_here()):
        folder = state_path("ssh", _folder_name(claim), "config").parent
        alias = claim.name
        write_private(folder / "key", private_key)
        write_private(folder / "known_hosts", f"{alias} {address.host_key}\n")
        write_private(folder / "config", f"{_heading(claim.machine.id)}{_hosts(alias, claim.user, address, folder)}")
        _gather()


def remembered_key(token: str) -> str | None:
    try:
        return (state_path("ssh", token) / "key").read_text("utf-8")
    except OSError:
        return None


def forget(token: str, machine_id: str | None = None) -> None:
    """Removes a stack's SSH files. Given an id, it does so only if they are that machine's. It ignores disk errors."""
    with suppress(OSError), locked("ssh-config", "the SSH config", caller_here()):
        config = state_path("ssh", token) / "config"
        if config.exists() and (machine_id is None or config.read_text("utf-8").startswith(_heading(machine_id))):
            for folder in (config.parent, *config.parent.parent.glob(f"{token}-node*")):
                shutil.rmtree(folder)
            _gather()


def _folder_name(claim: Claim) -> str:
    rank = claim.machine.rank
    return claim.marker.token if rank is None else node_name(claim.marker.token, rank)


def _gather() -> None:
    """Rewrites the included file. The newest stack comes first, since two projects may use one machine name."""
    configs = sorted(included_file().parent.glob("*/config"), key=lambda path: -path.stat().st_mtime)
    write_private(included_file(), "\n".join(path.read_text("utf-8") for path in configs))


def _heading(machine_id: str) -> str:
    return f"# Machine {machine_id}. Written by gpuladder; edits are lost.\n"


def _hosts(alias: str, user: str, address: Address, folder: Path) -> str:
    own_key = {"IdentityFile": _path(folder / "key"), "IdentitiesOnly": "yes"}
    direct = {
        "HostName": address.host,
        "Port": str(address.port),
        "User": address.user,
        "HostKeyAlias": alias,
        "UserKnownHostsFile": _path(folder / "known_hosts"),
        "StrictHostKeyChecking": "yes",
        "UpdateHostKeys": "no",
        "ServerAliveInterval": "30",
    }
    if not address.enter:
        return _host(alias, direct | own_key)
    user_key = {"IdentityFile": _path(Path(address.key_file).expanduser())} if address.key_file else {}
    serve = address.inside("bash -c 'exec ~/.gpuladder/sshd'")
    login = (
        _own_login(alias, address, folder)
        if address.own_ssh
        else ["-F", str(folder / "config"), "-T", f"{alias}-login"]
    )
    inside = {
        "User": f'"{user}"',
        "ProxyCommand": shlex.join(["ssh", *login, serve]).replace("%", "%%"),
        # This sshd is reached only through the login, whose key is checked.
        "StrictHostKeyChecking": "no",
        "UserKnownHostsFile": "/dev/null",
        "LogLevel": "ERROR",
    }
    return _host(alias, inside | own_key) + ("" if address.own_ssh else _host(f"{alias}-login", direct | user_key))


def _own_login(alias: str, address: Address, folder: Path) -> list[str]:
    options = [*ONLY_A_COMMAND, "PermitLocalCommand=no", "ServerAliveInterval=30", "LogLevel=ERROR"]
    if address.host_key:
        options += [f"HostKeyAlias={alias}", f"UserKnownHostsFile={_path(folder / 'known_hosts')}"]
        options += ["StrictHostKeyChecking=yes", "UpdateHostKeys=no", "CheckHostIP=no"]
    if address.key_file:
        options += [f"IdentityFile={_path(Path(address.key_file).expanduser())}", "IdentitiesOnly=yes"]
    return [*(f"-o{option}" for option in options), *destination(address)]


def _host(alias: str, options: dict[str, str]) -> str:
    return f"Host {alias}\n" + "".join(f"  {key} {value}\n" for key, value in options.items())


def _path(path: Path) -> str:
    return quoted(path).replace("%", "%%")


def quoted(path: Path) -> str:
    return '"' + str(path).replace("\\", "\\\\").replace('"', '\\"') + '"'
