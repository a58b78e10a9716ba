"""Runs a function on several ranks. They are forked, so that nothing is imported again."""

import hashlib
import multiprocessing
import os
import pickle
import tempfile
import traceback
from multiprocessing.connection import wait
from pathlib import Path

import torch
from torchvision import transforms

from stoker.trees import tensors_in
from tests.platforms.needs import require
from tests.support import cifar


def on_ranks(count, function):
    """Each rank's result. One rank means a process without a process group."""
    require("fork")
    context = multiprocessing.get_context("fork")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        ranks = [
            context.Process(target=_be_rank, args=(rank, count, function, folder))
            for rank in range(count)
        ]
        try:
            for process in ranks:
                process.start()
            running = ranks
            while running and not any(process.exitcode for process in ranks):
                wait([process.sentinel for process in running], timeout=1)
                running = [process for process in running if process.is_alive()]
        finally:
            for process in ranks:
                if process.pid is not None:
                    process.kill()
                    process.join()
        errors = "\n".join(path.read_text() for path in sorted(folder.glob("error-*")))
        assert [process.exitcode for process in ranks] == [0] * count, errors
        return [pickle.loads((folder / f"result-{rank}").read_bytes()) for rank in range(count)]


def _be_rank(rank, count, function, folder):
    # OpenMP's threads do not survive a fork.
    torch.set_num_threads(1)
    os.environ.update(ACCELERATE_USE_CPU="1", CUDA_VISIBLE_DEVICES="", OMP_NUM_THREADS="1")
    try:
        if count > 1:
            _join(rank, count, folder / "store")
        (folder / f"result-{rank}").write_bytes(pickle.dumps(function()))
        if count > 1:
            torch.distributed.barrier()
    except BaseException:
        (folder / f"error-{rank}").write_text(f"rank {rank}: {traceback.format_exc()}")
        os._exit(1)


def _join(rank, count, store):
    """As torchrun does, but through a file: a TCP store would listen on every interface."""
    os.environ.update(
        RANK=str(rank),
        LOCAL_RANK=str(rank),
        WORLD_SIZE=str(count),
        LOCAL_WORLD_SIZE=str(count),
        MASTER_ADDR="127.0.0.1",
        MASTER_PORT="0",
        GLOO_SOCKET_IFNAME="lo",
    )
    torch.distributed.init_process_group("gloo", store.as_uri(), rank=rank, world_size=count)


def digest(tensors):
    """Of a batch or of a model's weights."""
    summary = hashlib.sha256()
    for tensor in tensors_in(tensors):
        summary.update(f"{tensor.dtype}{tensor.shape}".encode() + tensor.numpy().tobytes())
    return summary.hexdigest()


def weights(model):
    return digest([parameter.detach() for parameter in model.parameters()])


def images(count=10):
    """Small augmented images, each labelled with its index."""
    augment = transforms.Compose([transforms.RandomCrop(8, padding=2), transforms.ToTensor()])
    dataset = cifar(augment, count, (8, 8))
    dataset.targets = list(range(count))
    return dataset
