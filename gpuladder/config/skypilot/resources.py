"""A task's `resources`, as our settings."""

import math
import re
from collections.abc import Callable, Mapping
from typing import Any

from gpuladder.config.skypilot.fields import Fields, typed
from gpuladder.config.yaml_text import is_null
from gpuladder.core.errors import SettingsError
from gpuladder.core.gpu_choice import parse_gpu
from gpuladder.core.sky_cloud import SkyCloud

_PLACES = ("infra", "cloud", "region", "zone")
_HONOURED = (
    *(*_PLACES, "accelerators", "gpus", "cpus", "memory", "any_of", "ordered", "image_id", "disk_size", "use_spot"),
    *("job_recovery", "spot_recovery", "max_hourly_cost", "instance_type"),
)
_PASSED_OVER = ("autostop", "disk_tier", "network_tier", "labels", "priority", "priority_class")
_REFUSED = {
    "accelerator_args": "no lane has TPUs",
    "ports": "a machine opens only SSH. Use `gpuladder ssh NAME -L PORT`",
    "local_disk": "no lane chooses machines by their local disks",
    "volumes": "use `file_mounts`, or the setting `volume`",
}
# SkyPilot's default, in GB.
_DISK_GB = 256
# Where its name for a card is not the one that people type to us. Its bare A100 has 40 GB.
_CARDS = {"a100": "A100-40GB", "a100-80gb": "A100", "a100-80gb-sxm": "A100-SXM", "rtx2000-ada": "RTX-2000-Ada"}
_GB_PER_UNIT = {"": 1, "gb": 1, "mb": 1 / 1024, "tb": 1024, "kb": 1 / 1024**2, "pb": 1024**2}
_LIFT = "To run it on the clouds that you have, pass --set lanes=LANE, with one or more of "
# By our lane's name.
Clouds = Mapping[str, SkyCloud]


def settings_for(
    resources: Fields, clouds: Clouds, lifted_to: tuple[str, ...] | None, is_set_up: Callable[[str], bool]
) -> dict[str, Any]:
    """By flat key. `lifted_to` has the lanes that the user has given in place of the file's cloud."""
    choices, faults = list[dict[str, Any]](), list[SettingsError]()
    for choice in _alternatives(resources):
        choice.check(_HONOURED, _PASSED_OVER, _REFUSED)
        try:
            choices.append(_settings_of(choice, clouds, lifted_to))
        except SettingsError as error:
            faults.append(error)
    if not choices:
        raise faults[0]
    if len(choices) > 1:
        # As in SkyPilot, an alternative on a cloud that the user does not have is none.
        choices = [it for it in choices if "lanes" not in it or is_set_up(it["lanes"])] or choices
    return _merged(choices, resources)


def _alternatives(resources: Fields) -> list[Fields]:
    keys = [key for key in ("any_of", "ordered") if resources.has(key)]
    if not keys:
        return [resources]
    if len(keys) > 1 or not isinstance(listed := resources.get(keys[0]), list) or not listed:
        raise resources.error(keys[0], "must be a list, and there may be only one of `any_of` and `ordered`")
    inner = [resources.inner(keys[0], item) for item in listed]
    if nested := next((it for it in inner if it.has("any_of") or it.has("ordered")), None):
        raise nested.error("any_of" if nested.has("any_of") else "ordered", "cannot be nested")
    return [it.over(resources, (*keys, *_PLACES * any(key in it.given for key in ("infra", "cloud")))) for it in inner]


def _merged(choices: list[dict[str, Any]], resources: Fields) -> dict[str, Any]:
    """A ladder has one image and one disk size, so alternatives that differ in more than place or card are left."""

    def but_for(choice: dict[str, Any], key: str) -> dict[str, Any]:
        return {name: value for name, value in choice.items() if name != key}

    first = choices[0]
    varied = max(("lanes", "gpu"), key=lambda key: sum(but_for(it, key) == but_for(first, key) for it in choices))
    alike = [it for it in choices if but_for(it, varied) == but_for(first, varied)]
    merged = but_for(first, varied)
    if all(varied in it for it in alike):
        values = list(dict.fromkeys(value for it in alike for value in it[varied].split(",")))
        merged[varied] = ",".join([it for it in values if it != "none"] or values)
    if len(alike) < len(choices):
        resources.pass_over("any_of" if resources.has("any_of") else "ordered")
    if "," in merged.get("lanes", ""):
        merged["order"] = "listed" if resources.has("ordered") else "cheapest"
    return merged


def _settings_of(choice: Fields, clouds: Clouds, lifted_to: tuple[str, ...] | None) -> dict[str, Any]:
    place = _place_of(choice, clouds) if lifted_to is None else {}
    if choice.has("instance_type") and lifted_to is None:
        raise choice.error(
            "instance_type",
            f"cannot be honoured: machines are chosen by GPUs, CPUs and memory. {_LIFT}{', '.join(clouds)}",
        )
    found: dict[str, Any] = place | {"gpu": _gpus(choice), "spot": choice.is_true("use_spot")}
    if choice.has("cpus"):
        found["cpus"] = math.ceil(_amount(choice, "cpus"))
    if choice.has("memory"):
        per_cpu = re.fullmatch(r"(\d+)x", choice.text("memory"))
        found["memoryGb"] = int(per_cpu[1]) * found.get("cpus", 1) if per_cpu else _amount(choice, "memory")
    if choice.has("max_hourly_cost"):
        found["maxPrice"] = _amount(choice, "max_hourly_cost")
    if choice.has("disk_size") or found["gpu"] != "none":
        size = math.ceil(_amount(choice, "disk_size")) if choice.has("disk_size") else _DISK_GB
        for cloud in clouds.values():
            found |= (
                {cloud.disk_keys[found["gpu"] == "none"]: max(size, cloud.least_disk_gb)} if cloud.disk_keys else {}
            )
    return found | _image(choice, clouds, lifted_to or (place.get("lanes", ""),)) | _recovery(choice)


def _cloud_of(choice: Fields) -> tuple[str, str, str, str]:
    """The field that names the cloud, the cloud, the region and the zone."""
    if choice.has("infra") and (twice := next((key for key in _PLACES[1:] if choice.has(key)), None)):
        raise choice.error(twice, "cannot stand beside `infra`")
    parts = choice.text("infra").split("/") if choice.has("infra") else [choice.text(key) for key in _PLACES[1:]]
    cloud, region, zone = ("" if part.strip() == "*" else part.strip() for part in [*parts, "", ""][:3])
    return "infra" if choice.has("infra") else "cloud", cloud.lower(), region, zone


def _place_of(choice: Fields, clouds: Clouds) -> dict[str, Any]:
    (key, cloud, region, zone), lift = _cloud_of(choice), _LIFT + ", ".join(clouds)
    if not (lanes := [lane for lane, it in clouds.items() if cloud in ("", it.name)]):
        raise choice.error(key, f"is {cloud[:40]}, which gpuladder has no lane for. {lift}")
    if not (region or zone):
        return {"lanes": lanes[0]} if cloud else {}
    for lane in lanes:
        if settings := clouds[lane].place(region, zone):
            return {"lanes": lane, **settings}
    key = key if key == "infra" else "zone" if zone else "region"
    raise choice.error(key, f"names the place {(zone or region)[:40]}, which gpuladder cannot choose. {lift}")


def _gpus(choice: Fields) -> str:
    key = "gpus" if choice.has("gpus") else "accelerators"
    match given := choice.get(key):
        case None:
            return "none"
        case dict():
            items = [name if is_null(count) else f"{name}:{count}" for name, count in given.items()]
        case _:
            items = given if isinstance(given, list) else [given]
    cards, faults = [], []
    for item in map(str, items):
        name, _, count = re.sub(r"(?i)^nvidia:", "", item.strip()).partition(":")
        try:
            # A machine has whole GPUs.
            parse_gpu(card := f"{_CARDS.get(name.lower(), name)}:{math.ceil(float(count or 1))}")
            cards.append(card)
        except (ValueError, OverflowError):
            faults.append(item)
    if not cards:
        raise choice.error(key, f"is {', '.join(faults)[:80]}, which no lane has. Give an NVIDIA card, or pass --gpu")
    return ",".join(cards)


def _amount(choice: Fields, key: str) -> float:
    """`8` gets at least 8 here, as `8+` does."""
    found = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) *(|[kmgtp]b)\+?", choice.text(key).strip().lower())
    if not found:
        raise choice.error(key, "must be a number, such as 8 or 32+")
    return float(found[1]) * _GB_PER_UNIT[found[2]]


def _image(choice: Fields, clouds: Clouds, lanes: tuple[str, ...]) -> dict[str, str]:
    if isinstance(given := choice.get("image_id"), dict):
        given = next(iter(given.values())) if len(set(map(str, given.values()))) == 1 else given
    if given is None:
        return {}
    if not isinstance(given, str):
        raise choice.error("image_id", "cannot be honoured: give one image, and not one for each region")
    with_containers = ("kubernetes", "k8s", *(it.name for it in clouds.values() if it.has_only_containers))
    if given.startswith("docker:") or _cloud_of(choice)[1] in with_containers:
        return {"image": given.removeprefix("docker:")}
    own = clouds[lanes[0]].own_images if len(lanes) == 1 and lanes[0] in clouds else None
    if own and given.startswith(own[0]):
        return {own[1]: str(given)}
    raise choice.error(
        "image_id", "is a cloud's own image, which these lanes cannot boot. Name a container: docker:IMAGE"
    )


def _recovery(choice: Fields) -> dict[str, Any]:
    """Its strategy only says where to look next."""
    if not isinstance(choice.get(key := "spot_recovery" if choice.has("spot_recovery") else "job_recovery"), dict):
        if choice.has(key):
            choice.pass_over(key)
        return {}
    recovery = choice.inner(key)
    recovery.check(("max_restarts_on_errors", "recover_on_exit_codes"), ("strategy",), {})
    restarts, codes = typed(recovery.get("max_restarts_on_errors")), recovery.get("recover_on_exit_codes")
    if restarts:
        return {"recoveries": restarts, "retryOn": list(range(1, 256))}
    return {"retryOn": [str(it) for it in (codes if isinstance(codes, list) else [codes])]} if codes else {}
