"""What stored pixels are the result of, and the key that stands for it on disk."""

import dataclasses
import enum
import hashlib
import json
from dataclasses import dataclass
from typing import Any

import PIL
import torch
import torchvision
from PIL import ImageFile

from stoker import _core
from stoker.io.sources.readers import Reader
from stoker.ir.spec import Convert
from stoker.ops.base import Op

# Keys that users have stored lack these fields, and stay right where a field is None or False.
_ONLY_IF_SET = ("fused", "bits", "has_tiffs", "on_floats")
# What version 1 of the format calls these classes and fields.
_STORED_NAMES = {"Semantics": "Dialect", "semantics": "dialect"}


def decoders() -> tuple[object, ...]:
    return PIL.__version__, _core.jpeg_library(), bool(ImageFile.LOAD_TRUNCATED_IMAGES)


@dataclass(frozen=True)
class Prefix:
    # None for arrays, which have no decoders either.
    reader: Reader | None
    decoders: tuple[object, ...]
    # None of them is random.
    ops: tuple[Op, ...]
    # Whether later code gets a PIL image, and so can see its `info`.
    keeps_metadata: bool

    @property
    def saves_work(self) -> bool:
        return self.reader is not None or any(op.costly for op in self.ops)

    def leads_to(self, longer: "Prefix") -> bool:
        return self == dataclasses.replace(longer, ops=longer.ops[: len(self.ops)])

    def description(self) -> dict[str, Any]:
        """It is part of the format: a renamed op or field needs an entry in `_STORED_NAMES`."""
        described = {
            "reader": _plain(self.reader),
            "decoders": self.decoders,
            "ops": [_plain(op) for op in self.ops if not isinstance(op, Convert)],
            "keeps_metadata": self.keeps_metadata,
        }
        if any(op.calls_torchvision for op in self.ops):
            capability = torch.backends.cpu.get_cpu_capability()
            described["torch"] = str(torch.__version__), torchvision.__version__, capability
            if getattr(self.reader, "exif", False):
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
