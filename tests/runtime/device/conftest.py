"""Loaders here ask for the meta device, which is always there, and get one of these instead."""

import pytest
import torch

from stoker.runtime.device import stream as streams
from tests.runtime.device.simulated import Runtime

CPU = torch.device("cpu")


@pytest.fixture
def device_stream(monkeypatch):
    """A device with ample memory, whose tensors are on the CPU."""
    own = streams.DeviceStream(CPU)
    own.free_bytes = lambda: 1 << 40
    monkeypatch.setattr(streams, "open_stream", lambda device: own)
    return own


@pytest.fixture
def cuda(monkeypatch):
    """The code for CUDA, on a simulation of it. A test that leaves a race behind fails."""
    runtime = Runtime()
    monkeypatch.setattr(streams, "open_stream", lambda device: streams.CopyStream(CPU, runtime))
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda *both: runtime.record_stream(*both))
    with runtime:
        yield runtime
    assert not runtime.troubles()
