import re

import lost_scaling

from tests.messages import assert_names
from tests.support import FASHION, needs_fashion_mnist


@needs_fashion_mnist
def test_the_doctor_finds_the_lost_scaling_and_images_trains_as_torchvision_does(run, diagnoses):
    printed = run(lost_scaling, FASHION, "--images=512", "--epochs=2", "--seeds=0")
    assert diagnoses == [["unscaled-input"], []]
    assert_names(printed, "by hand", "False")
    assert_names(printed, "stoker.Images", "True")
    by_hand, official, ours = re.findall(r"seed 0, .*: (\S+)%, weights (\w+)", printed)
    assert ours == official
    assert by_hand[1] != official[1]
    assert float(ours[0]) > 30, "guessing scores 10%"
