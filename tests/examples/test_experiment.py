import importlib

import experiment
import pytest
import torch
from torch import nn

SCRIPTS = [
    "lost_scaling",
    "frozen_augmentation",
    "slow_batches",
    "reproducible_workers",
    "multi_label",
    "segmentation",
]


@pytest.mark.parametrize("name", SCRIPTS)
def test_help_shows_the_command(name, capsys):
    with pytest.raises(SystemExit, match="0"):
        importlib.import_module(name).main(["--help"])
    assert f"python examples/{name}.py" in capsys.readouterr().out


def test_one_bit_changes_the_fingerprint():
    model = nn.Linear(3, 2)
    before = experiment.fingerprint(model)
    model.bias.data.view(torch.int32)[-1] ^= 1
    assert experiment.fingerprint(model) != before


def test_batches_are_the_same_only_in_values_types_and_number():
    batch = torch.ones(2), torch.tensor([0, 1])
    assert experiment.same_batches([batch], [batch])
    assert not experiment.same_batches([batch], [(batch[0], batch[1].flip(0))])
    assert not experiment.same_batches([batch], [(batch[0].double(), batch[1])])
    with pytest.raises(ValueError, match="longer"):
        experiment.same_batches([batch], [batch, batch])
