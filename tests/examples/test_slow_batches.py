import re
import shutil

import slow_batches
import torch

from tests.messages import advised_changes, assert_names
from tests.support import REAL_DATA, assert_native, needs_real_data


def test_the_rewrite_draws_once_a_batch_and_the_device_argument_does_not(
    photo_root, run, diagnoses
):
    printed = run(slow_batches, photo_root, "--device=cpu", "--rounds=1")
    assert diagnoses == [["shared-batch-randomness"], []]
    assert_names(printed, "ColorJitter", " native")
    assert advised_changes(printed)
    assert len(re.findall(r"^(torch|stoker), .* s .*x$", printed, re.MULTILINE)) == 6


@needs_real_data
def test_imagenet_photos_are_native_and_torchvisions_bytes(tmp_path):
    (tmp_path / "some").mkdir()
    for path in sorted(REAL_DATA.glob("photos/*/*"))[::40]:
        shutil.copy(path, tmp_path / "some")
    torch.manual_seed(0)
    assert_native(slow_batches.with_stoker(slow_batches.photos(tmp_path), "cpu", cache=False))
