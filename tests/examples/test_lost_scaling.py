import re
from pathlib import Path

import lost_scaling
import pytest

from tests.messages import assert_names

FASHION = Path("/usr/share/datasets/fashion-mnist")


@pytest.mark.skipif(not FASHION.is_dir(), reason="Debian's dataset-fashion-mnist is not installed")
def test_the_doctor_finds_the_lost_scaling_and_images_trains_as_torchvision_does(run, diagnoses):
    printed = run(lost_scaling, FASHION, "--images=512", "--epochs=2", "--seeds=0")
    assert diagnoses == [["unscaled-input"], []]
    assert_names(printed, "by hand", "False")
    assert_names(printed, "stoker.Images", "True")
    by_hand, official, ours = re.findall(r"seed 0, .*: (\S+)%, weights (\w+)", printed)
    assert ours == official
    assert by_hand[1] != official[1]
    assert float(ours[0]) > 30, "guessing scores 10%"
