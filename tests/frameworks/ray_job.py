"""Runs the Ray example in the folder it is given, and leaves there what the test looks at."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

import ray_workers  # First, because it sets the variables that Ray reads on import.

# isort: split
import psutil
import ray.train.torch
import torch

from tests.internals import counters_of


@dataclass
class FileRendezvous(ray.train.torch.TorchConfig):
    """Ray's own choice, a TCP store, would listen on every interface."""

    store: str = ""

    @property
    def backend_cls(self):
        store = self.store

        def use_file():
            join = torch.distributed.init_process_group
            torch.distributed.init_process_group = lambda **k: join(**k | {"init_method": store})

        class Backend(super().backend_cls):
            def on_start(self, worker_group, backend_config):
                worker_group.execute(use_file)
                super().on_start(worker_group, backend_config)

        return Backend


def watched(folder, driver, config):
    model, loader = ray_workers.work(config)
    counters, rank = counters_of(loader), ray.train.get_context().get_world_rank()
    cluster = psutil.Process(driver).children(recursive=True)
    pids = {driver, *(process.pid for process in cluster)}
    found = {
        "weights": [parameter.tolist() for parameter in model.parameters()],
        "made by": [counters.core, counters.pillow, counters.python],
        "indices": [[i for batch in loader.schedule(e) for i, _ in batch] for e in range(2)],
        "listening": [
            socket.laddr.ip
            for socket in psutil.net_connections()
            if socket.pid in pids and socket.status == psutil.CONN_LISTEN
        ],
    }
    (folder / f"rank-{rank}.json").write_text(json.dumps(found))
    torch.distributed.barrier()


if __name__ == "__main__":
    photos, folder = map(Path, sys.argv[1:])
    driver = psutil.Process().pid
    with ray_workers.local_cluster(_temp_dir=str(folder), object_store_memory=80 << 20):
        ray_workers.train(
            photos,
            folder / "runs",
            lambda config: watched(folder, driver, config),
            torch_config=FileRendezvous(store=(folder / "store").as_uri()),
        )
