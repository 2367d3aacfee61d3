"""The body of a create, which carries the marker and the watchdog."""

import base64
import gzip
import math
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpuladder.core.errors import TryElsewhereError
from gpuladder.core.order import Order
from gpuladder.core.records import Marker, Rung
from gpuladder.lanes.vast.label import MAX_LENGTH, Label
from gpuladder.lanes.vast.settings import VastSettings
from gpuladder.lanes.vast.spec import SPEC
from gpuladder.remote.shell import script

# A variable may have 256 characters, perhaps with its name, and all of them 32,768.
_PIECE_LENGTH, _MOST_PIECES = 232, 124
_DISK_WARNING = "Vast.ai may rent its GPUs to others, and may delete the disk when the host's offer ends."


def label_for(order: Order, marker: Marker) -> Label:
    if label := Label.new(order.request.machine_name, marker):
        return label
    raise _unsuited(
        f"the names of the stack and its `owner` do not fit the {MAX_LENGTH} characters of Vast.ai's label. Shorten one"
    )


def body_for(order: Order, label: Label, workspace: str, url: str) -> dict[str, Any]:
    """All but what depends on the offer. It raises TryElsewhereError for what no host could run."""
    vast, image = VastSettings.of(order.settings), order.request.image
    if image and image.user:
        name = image.reference.partition("@")[0]
        raise _unsuited(f"Vast.ai's sshd needs root, and the image {name} runs as {image.user}. End it with USER root")
    watchdog = SPEC.startup_script(order.watchdog_start(label.marker), workspace, api=url, disk_warning=_DISK_WARNING)
    return {
        "client_id": "me",
        "image": image.name.by_digest if image else vast.vast_image,
        "disk": vast.vast_disk_gb,
        "env": _in_pieces(watchdog),
        "onstart": script(Path(__file__).with_name("onstart.sh"), {"api": url, "public_key": order.lease.public_key}),
        # As Vast.ai's own command spells it.
        "runtype": "ssh_direc ssh_proxy",
        # Or an instance that cannot start now would be queued, and bill later.
        "cancel_unavail": True,
    } | _registry_login(order)


def fields_for(offer: Rung, label: Label) -> dict[str, Any]:
    bid = {"price": offer.price} if "bid" in offer.options else {}
    return {"label": replace(label, offer=int(offer.options["offer"])).text} | bid


def _in_pieces(watchdog: str) -> dict[str, str]:
    """`onstart` has room for a third of the watchdog, so it travels in variables."""
    packed = gzip.compress(watchdog.encode(), mtime=0)
    # gzip ignores zeros at the end. With them no value has an equals sign, which Docker's flags give a meaning.
    text = base64.b64encode(packed + bytes(-len(packed) % 3)).decode()
    if (count := math.ceil(len(text) / _PIECE_LENGTH)) > _MOST_PIECES:
        raise _unsuited("the watchdog does not fit Vast.ai's limit on variables with this `guard`. Put it in a file")
    return {f"GPULADDER_W{n:03}": text[n * _PIECE_LENGTH : (n + 1) * _PIECE_LENGTH] for n in range(count)}


def _registry_login(order: Order) -> dict[str, str]:
    image, source = order.request.image, order.request.source
    if not (image and image.is_private and source and (login := source.registry_login)):
        return {}
    # Vast.ai takes the arguments of `docker login` as one line, and does not say how it is split.
    if not all(re.fullmatch(r"[\w@%+=:,./~][\w@%+=:,./~-]*", it, re.ASCII) for it in (login.username, login.password)):
        raise _unsuited(
            "Vast.ai cannot be given a registry login with spaces, quotes or a shell's special characters. Use an "
            "access token"
        )
    return {"image_login": f"-u {login.username} -p {login.password} {image.name.registry}"}


def _unsuited(reason: str) -> TryElsewhereError:
    return TryElsewhereError("skipped", reason, rules_out=lambda rung, _: rung.lane == SPEC.name, lasting=True)
