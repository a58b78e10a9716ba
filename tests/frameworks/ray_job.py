"""Runs Ray Train in the folder that it is given, and leaves there what the test looks at."""

import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import psutil
import ray.train.torch
import torch
from small_task import training_images

import stoker
from stoker.switch.loaders import hidden_loader_of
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


def two_epochs(loader, set_epoch, runs_passes):
    indices = []
    for epoch in range(2):
        set_epoch(epoch)
        indices.append([index for _, batch in loader for index in batch.tolist()])
    counters = counters_of(runs_passes)
    return {"indices": indices, "made by": [counters.core, counters.pillow, counters.python]}


def work(config):
    dataset = training_images(config["photos"])
    dataset.samples = [(path, index) for index, (path, _) in enumerate(dataset.samples)]
    torchs = ray.train.torch.prepare_data_loader(torch.utils.data.DataLoader(dataset, 4, True))
    own = stoker.DataLoader(dataset, 4, True, seed=0, shard=True)
    driver = psutil.Process(config["driver"])
    pids = {process.pid for process in (driver, *driver.children(recursive=True))}
    hidden = hidden_loader_of(vars(torchs)["_dataloader"])
    found = {
        "switched": two_epochs(torchs, torchs.sampler.set_epoch, hidden),
        "stoker's": two_epochs(own, own.set_epoch, own),
        "listening": [
            socket.laddr.ip
            for socket in psutil.net_connections()
            if socket.pid in pids and socket.status == psutil.CONN_LISTEN
        ],
    }
    rank = ray.train.get_context().get_world_rank()
    (config["folder"] / f"rank-{rank}.json").write_text(json.dumps(found))
    torch.distributed.barrier()


if __name__ == "__main__":
    assert os.environ["RAY_USAGE_STATS_ENABLED"] == "0", "run this through test_ray.py"
    photos, folder = map(Path, sys.argv[1:])
    # Even with the dashboard and usage reports off, that server asks which cloud it runs in.
    with mock.patch("ray._private.node.Node.start_api_server"):
        ray.init(
            address="local",
            num_cpus=2,
            num_gpus=0,
            resources={"TPU": 0},
            include_dashboard=False,
            object_store_memory=80 << 20,
            _node_ip_address="127.0.0.1",
            _temp_dir=str(folder),
        )
    try:
        ray.train.torch.TorchTrainer(
            work,
            train_loop_config={"photos": photos, "folder": folder, "driver": psutil.Process().pid},
            torch_config=FileRendezvous(store=(folder / "store").as_uri()),
            scaling_config=ray.train.ScalingConfig(num_workers=2),
            run_config=ray.train.RunConfig(storage_path=str(folder / "runs")),
        ).fit()
    finally:
        ray.shutdown()
