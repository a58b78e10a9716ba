"""The keys that name cache files after what they hold."""

import dataclasses
import enum
import hashlib
import json
from typing import Any

import torch
import torchvision

from stoker.ops.base import Convert
from stoker.plan import Prefix

# Keys that users have stored lack these fields, and stay right where a field is None or False.
_ONLY_IF_SET = ("fused", "bits", "has_tiffs", "on_floats")
# What version 1 of the format calls these classes and fields.
_STORED_NAMES = {"Semantics": "Dialect", "semantics": "dialect"}


def describe_prefix(prefix: Prefix) -> dict[str, Any]:
    """This is part of the format: a renamed op or field needs an entry in `_STORED_NAMES`."""
    described = {
        "reader": _plain(prefix.reader),
        "decoders": prefix.decoders,
        "ops": [_plain(op) for op in prefix.ops if not isinstance(op, Convert)],
        "keeps_metadata": prefix.keeps_metadata,
    }
    if any(op.calls_torchvision for op in prefix.ops):
        capability = torch.backends.cpu.get_cpu_capability()
        described["torch"] = str(torch.__version__), torchvision.__version__, capability
        if getattr(prefix.reader, "exif", False):
            # Files whose key lacks this can hold corrupt pixels of the photos that EXIF turns.
            described["strides"] = "upright"
    return described


def key_of(description: object) -> str:
    return hashlib.sha256(json.dumps(description, sort_keys=True).encode()).hexdigest()[:32]


def _stored(name: str) -> str:
    return _STORED_NAMES.get(name, name)


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        fields = {f.name: _plain(getattr(value, f.name)) for f in dataclasses.fields(value)}
        kept = {_stored(n): own for n, own in fields.items() if own or n not in _ONLY_IF_SET}
        return {_stored(type(value).__name__): kept}
    if isinstance(value, enum.Enum):
        return value.name
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    # Arguments can be NumPy's numbers.
    return value.item() if hasattr(value, "item") else value
