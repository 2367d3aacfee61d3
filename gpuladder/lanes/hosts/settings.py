"""The settings of the hosts lane."""

import re
from ipaddress import IPv4Address
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints

from gpuladder.core.options import Line, Structured
from gpuladder.lanes.lane_settings import LaneSettings

MOST_HOSTS = 64


def _listed(value: Any) -> Any:
    """As `lanes` is read, except that brackets within an item are an IPv6 address's."""
    if isinstance(value, list):
        return [str(item) if type(item) is int else item for item in value]
    if not isinstance(value, str):
        return [str(value)] if type(value) is int else value
    return re.findall(r"""[^,\s"']+""", re.sub(r"(?s)^\[(.*)\]$", r"\1", value.strip()))


def _destination(text: str) -> str:
    if with_port := re.fullmatch(r"[^:/]+:\d+", text):
        raise ValueError(f"ssh takes a port only in the form ssh://{with_port[0]}, or from ~/.ssh/config")
    if not re.fullmatch(r"ssh://\w[\w.@:%+\[\]-]*/?|ssh://\[[\w.:%]+\](:\d+)?|[\w:][\w.@:%+-]*", text) or text == "ssh":
        raise ValueError("write an alias of ~/.ssh/config, HOST, USER@HOST or ssh://USER@HOST:PORT, and no options")
    return text


def _folder(path: str) -> str:
    path = path.rstrip("/") if path != "/" else path
    if not re.fullmatch(r"~|~?/.+", path) or ".." in path.split("/") or re.search(r"""[\\"'!]""", path):
        raise ValueError("name an absolute folder, or one that begins with ~/, without quotes, backslashes or !")
    return path


def _address(text: str) -> str:
    try:
        address = IPv4Address(text)
    except ValueError:
        raise ValueError("give an IPv4 address, such as 10.0.0.1") from None
    if address.is_unspecified or address.is_multicast:
        raise ValueError("give the address of that one host")
    return text


PrivateAddress = Annotated[str, AfterValidator(_address)]
Destination = Annotated[str, StringConstraints(max_length=200), AfterValidator(_destination)]
Folder = Annotated[Line, AfterValidator(_folder)]


class HostsSettings(LaneSettings):
    hosts: Annotated[
        tuple[Destination, ...],
        BeforeValidator(_listed),
        Field(max_length=MOST_HOSTS),
        AfterValidator(lambda hosts: tuple(dict.fromkeys(hosts))),
    ] = Field((), description="[your own servers](own-servers.md), as `ssh` takes them")
    hosts_folder: Folder = Field("~", description="where on a host a machine's own folder is made")
    hosts_cache: Folder | None = Field(
        None, description="a folder on each host that keeps repositories and downloads; unset, nothing is kept"
    )
    hosts_addresses: Annotated[dict[Destination, PrivateAddress], Structured] = Field(
        {}, description="for `nodes`: where the others reach each host, `{gpu1: 10.0.0.1}`; unset, its private address"
    )
    hosts_busy_mb: int = Field(
        64, ge=0, description="a card with more memory in use is taken; raise it for one that drives a display"
    )
