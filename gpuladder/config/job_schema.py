"""The JSON Schema of gpuladder.yaml, for editors. It is made from the models, and so has every key."""

import re
from typing import Any

from gpuladder.config.job_file import JOB_NAME, NOT_IN_A_FILE, NOT_IN_DEFAULTS
from gpuladder.core.gpu_choice import MAX_GPUS
from gpuladder.core.job_graph import DEFAULT_MACHINES, MOST_MACHINES
from gpuladder.core.options import Options, flat_fields

# Whatever type YAML gives a value, we take it as it was typed.
_VALUE = {"type": ["string", "number", "boolean", "null"]}
_LIST = {"type": ["array", "string", "null"], "items": _VALUE}
_OWN: dict[str, dict[str, Any]] = {
    "needs": _LIST | {"description": "the jobs whose outputs it gets"},
    "each": {
        "description": "a sweep: one member for each combination of these variables' values",
        "type": "object",
        "minProperties": 1,
        "additionalProperties": {"type": "array", "minItems": 1, "items": _VALUE},
    },
    "code": _LIST | {"description": "the only files that it gets, beside its environment's; unset, the whole checkout"},
    "machines": {
        "description": f"on how many machines its members run at most; unset, {DEFAULT_MACHINES}",
        "type": "integer",
        "minimum": 1,
        "maximum": MOST_MACHINES,
        "default": DEFAULT_MACHINES,
    },
    "perMachine": {
        "description": "rent machines with the GPUs for this many members at once",
        "type": "integer",
        "minimum": 1,
        "maximum": MAX_GPUS,
    },
    "env": {"description": "its variables", "type": ["object", "null"], "additionalProperties": _VALUE},
    "inputs": {"description": "data to put beside the code: {PATH: SOURCE}", "type": ["object", "array", "null"]},
}


def job_schema(settings: type[Options]) -> dict[str, Any]:
    found = {
        key: _schema_of(key, field.annotation, field.description or "")
        for key, field in flat_fields(settings).items()
        if key not in NOT_IN_A_FILE
    }
    keys = found | _OWN | {"settings": _map_of(found)}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "gpuladder.yaml",
        "required": ["jobs"],
        "patternProperties": {"^x-": {"description": "a place for anchors"}},
        **_map_of(
            {
                "defaults": _map_of(
                    {key: {"$ref": f"#/definitions/job/properties/{key}"} for key in keys if key not in NOT_IN_DEFAULTS}
                ),
                "jobs": {
                    "type": "object",
                    "minProperties": 1,
                    "propertyNames": {"pattern": f"^{JOB_NAME}$"},
                    "additionalProperties": {"$ref": "#/definitions/job"},
                },
            }
        ),
        "definitions": {"job": _map_of(keys)},
    }


def _map_of(properties: dict[str, Any]) -> dict[str, Any]:
    return {"type": ["object", "null"], "properties": properties, "additionalProperties": False}


def _schema_of(key: str, annotation: object, description: str) -> dict[str, Any]:
    """Lists and maps may also be typed as one text, and `gpu` as a list."""
    is_structured = re.search(r"tuple|dict|Mapping", str(annotation)) or key == "gpu"
    kinds = {"type": ["array", "object", *_VALUE["type"]]} if is_structured else _VALUE
    return kinds | {"description": re.sub(r"\[([^]]*)\]\([^)]*\)", r"\1", description)}
