"""A stand-in for `torch.cuda` whose tensors are on the CPU, and which notes every race.

Each stream counts its operations and knows how far, at least, the others have got. A tensor that
was made on a side stream may be touched on another only once that one has waited for the work that
wrote it, and has been recorded as its user.
"""

from collections import Counter
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

UNINDEXED = torch.uint16, torch.uint32, torch.uint64


class Event:
    def __init__(self, blocking=False):
        self.stream = self.clock = None

    def synchronize(self):
        self.stream.runtime.waited_for.append(self)


class Stream:
    def __init__(self, runtime):
        self.runtime, self.clock = runtime, Counter()

    def record_event(self, event=None):
        event = event or Event()
        event.stream, event.clock = self, self.clock.copy()
        return event

    def wait_event(self, event):
        self.clock |= event.clock


@dataclass
class Block:
    # Keeps the address from being used again.
    tensor: torch.Tensor
    owner: Stream
    written: int
    users: set = field(default_factory=set)


def address(tensor):
    return tensor.untyped_storage().data_ptr()


def tensors(tree):
    return [
        leaf
        for leaf in tree_leaves(tree)
        if isinstance(leaf, torch.Tensor) and leaf.layout == torch.strided and leaf.numel()
    ]


class Runtime(TorchFunctionMode):
    Event = Event

    def __init__(self, free_bytes=1 << 40):
        super().__init__()
        self.free_bytes = free_bytes
        self.current = self.default = Stream(self)
        self.blocks, self.pinned = {}, {}
        # Each asynchronous copy's source, and what that held when the copy was asked for.
        self.copies = []
        self.races, self.waited_for = [], []

    def Stream(self, device):
        return Stream(self)

    def current_stream(self, device):
        return self.current

    def mem_get_info(self, device):
        return self.free_bytes, self.free_bytes

    def device(self, device):
        return nullcontext()

    @contextmanager
    def stream(self, stream):
        before, self.current = self.current, stream
        try:
            yield
        finally:
            self.current = before

    def record_stream(self, tensor, stream):
        with torch._C.DisableTorchFunction():
            if tensor.numel():
                self.blocks[address(tensor)].users.add(stream)

    def holds(self, tensor):
        with torch._C.DisableTorchFunction():
            return address(tensor) in self.blocks

    def troubles(self):
        """No copy is taken to have finished before now, as on a device that is very slow."""
        changed = [was for source, was in self.copies if not torch.equal(source, was)]
        return self.races + ["a buffer changed while it was being copied"] * len(changed)

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        if function is torch.Tensor.is_pinned:
            return address(args[0]) in self.pinned
        if function is torch.Tensor.pin_memory:
            return self._pinned(args[0].clone())
        if kwargs.pop("pin_memory", False):
            return self._pinned(function(*args, **kwargs))
        if function is torch.Tensor.__getitem__ and args[0].dtype in UNINDEXED and tensors(args[1]):
            raise NotImplementedError(f"index_cuda is not implemented for {args[0].dtype}")
        if kwargs.get("non_blocking"):
            if address(args[0]) not in self.pinned:
                self.races.append("an asynchronous copy from memory that is not pinned")
            self.copies.append((args[0], args[0].clone()))
        result = function(*args, **kwargs)
        if function.__name__ != "__get__":
            self._note(tensors((args, kwargs)), tensors(result))
        return result

    def _pinned(self, tensor):
        self.pinned[address(tensor)] = tensor
        return tensor

    def _note(self, given, returned):
        stream = self.current
        stream.clock[stream] += 1
        for block in filter(None, (self.blocks.get(address(tensor)) for tensor in given)):
            if block.owner is stream:
                block.written = stream.clock[stream]
            elif stream.clock[block.owner] < block.written:
                self.races.append("a tensor was used before it was ready")
            elif stream not in block.users:
                self.races.append("a tensor's memory may be used again too soon")
        if stream is not self.default:
            for tensor in returned:
                if address(tensor) not in map(address, given):
                    self.blocks[address(tensor)] = Block(tensor, stream, stream.clock[stream])
