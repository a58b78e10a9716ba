"""Batches of TensorDatasets: one `index_select` a field instead of one lookup a sample."""

from typing import Any

import numpy as np
import torch

from stoker.collate import is_plain
from stoker.execute.python import PythonStage
from stoker.lower.nesting import locate
from stoker.order.chunks import Chunk


def gather(python: PythonStage, chunk: Chunk) -> Any:
    program = python.plan.program
    located = locate(program.root, chunk.indices)
    if not located or sum(len(rows) for _, rows, _ in located) < len(chunk):
        return python.batch(chunk)
    python.tally.core += len(chunk)
    parts = [
        [_select(python, tensor, indices) for tensor in program.branches[branch].tensors or ()]
        for branch, _, indices in located
    ]
    if len(parts) == 1:
        return parts[0]
    order = np.argsort(np.concatenate([rows for _, rows, _ in located]))
    return [_select(python, torch.cat(field), order) for field in zip(*parts, strict=True)]


def _select(python: PythonStage, tensor: torch.Tensor, indices: Any) -> torch.Tensor:
    chosen = torch.tensor(indices, device=tensor.device)
    if not is_plain(tensor):
        return tensor.index_select(0, chosen).contiguous()
    output = python.allocate((len(indices), *tensor.shape[1:]), tensor.dtype)
    return torch.index_select(tensor, 0, chosen, out=output)
