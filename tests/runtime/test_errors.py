"""Bad input: the dataset's own exception, at the right batch, naming the file and the index."""

import errno
import shutil

import pytest
import torch
from PIL import Image, UnidentifiedImageError
from torchvision import datasets
from torchvision import transforms as T

import stoker
from tests import support
from tests.messages import assert_names
from tests.support import Noisy, assert_same

DAMAGE = {
    "truncated": (lambda path: path.write_bytes(path.read_bytes()[:-400]), OSError),
    "empty": (lambda path: path.write_bytes(b""), UnidentifiedImageError),
    "html": (lambda path: path.write_text("<html>404</html>"), UnidentifiedImageError),
    "deleted": (lambda path: path.unlink(), FileNotFoundError),
    "a folder": (lambda path: (path.unlink(), path.mkdir()), IsADirectoryError),
}


class Overridden(datasets.ImageFolder):
    def __getitem__(self, index):
        return super().__getitem__(index)


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (datasets.ImageFolder, {}),
        (datasets.ImageFolder, {"num_workers": 2, "collate_fn": list}),
        (Overridden, {}),
        (Overridden, {"num_workers": 2}),
    ],
)
def test_a_bad_file_fails_its_own_batch_only(
    photo_root, tmp_path, train_transform, damage, kind, options
):
    dataset = kind(shutil.copytree(photo_root, tmp_path / "photos"), train_transform)
    loader = stoker.DataLoader(dataset, 4, seed=1, **options)
    expected = [support.expected_batch(loader, draws) for draws in loader.schedule()]
    spoil, error = DAMAGE[damage]
    spoil(tmp_path / dataset.samples[10][0])
    batches = iter(loader)
    assert_same([next(batches), next(batches)], expected[:2])
    with pytest.raises(error) as caught:
        next(batches)
    assert type(caught.value) is error
    assert f"{dataset.samples[10][0]} (sample 10)" in str(caught.value)
    assert 'on_error="skip"' in str(caught.value) + str(getattr(caught.value, "__notes__", ""))
    if damage == "deleted":
        assert caught.value.errno == errno.ENOENT
    assert_same(list(batches), expected[3:])


def test_a_file_replaced_by_another_size_after_planning_is_still_right(tmp_path, train_transform):
    path = tmp_path / "0.jpg"
    support.picture(50, 60).save(path)
    loader = stoker.DataLoader(support.files([path] * 200, train_transform), 1, seed=1, threads=1)
    schedule, batches = list(loader.schedule()), iter(loader)
    next(batches)
    support.picture(90, 30).save(tmp_path / "1.jpg")
    (tmp_path / "1.jpg").replace(path)
    assert_same(list(batches)[-1], support.expected_batch(loader, schedule[-1]))


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("last", [T.ToTensor(), lambda image: T.ToTensor()(image)])
def test_mixed_sizes_name_two_files_their_sizes_and_the_fix(photos, workers, last):
    photos.transform = last
    with pytest.raises(RuntimeError) as caught:
        next(iter(stoker.DataLoader(photos, 4, num_workers=workers)))
    assert_names(caught.value, "00.jpg (sample 0)", "3x60x190", "02.jpg (sample 1)", "3x74x178")
    assert "Resize(" in str(caught.value)


def test_mixed_sizes_are_fine_one_at_a_time_or_with_a_collate_fn(photos):
    photos.transform = T.ToTensor()
    support.assert_native(stoker.DataLoader(photos, 1))
    support.assert_native(stoker.DataLoader(photos, 4, collate_fn=list))


def test_a_forgotten_to_tensor_names_the_fix(photos):
    photos.transform = T.Resize((8, 8))
    with pytest.raises(TypeError, match=r"PIL image.*ToTensor"):
        stoker.DataLoader(photos, 4).peek()


@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_pillows_pixel_limit_holds(tmp_path, train_transform, monkeypatch, suffix):
    support.picture(100, 100).save(tmp_path / f"big.{suffix}")
    loader = stoker.DataLoader(support.files(tmp_path.iterdir(), train_transform), cache=False)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 4000)
    with pytest.raises(Image.DecompressionBombError, match=r"(?s)big\..*MAX_IMAGE_PIXELS"):
        loader.peek()
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 9000)
    with pytest.warns(Image.DecompressionBombWarning):
        support.assert_native(loader, by_pillow=1)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", None)
    support.assert_native(loader)


def test_a_huge_image_is_refused_from_its_header(tmp_path):
    whole = bytearray(support.jpeg_bytes(support.picture(16, 16), progressive=True))
    frame = whole.index(b"\xff\xc2")
    whole[frame + 5 : frame + 9] = (60000).to_bytes(2) * 2
    (tmp_path / "bomb.jpg").write_bytes(whole)
    with pytest.raises(Image.DecompressionBombError, match=r"bomb\.jpg"):
        stoker.DataLoader(support.files(tmp_path.iterdir(), T.ToTensor())).peek()


def test_an_index_out_of_range_fails_its_own_batch(photos):
    batches = iter(stoker.DataLoader(photos, 2, sampler=[0, 1, 2, 20]))
    next(batches)
    with pytest.raises(IndexError, match="sample 20"):
        next(batches)


def test_file_names_cannot_drive_the_terminal(tmp_path):
    dataset = support.files([tmp_path / "\x1b[2Jgone\udcff.jpg"], T.ToTensor())
    with pytest.raises(FileNotFoundError) as caught:
        stoker.DataLoader(dataset).peek()
    assert str(caught.value).isprintable()


class PickyError(Exception):
    def __init__(self, code, *, detail):
        super().__init__(f"{code}: {detail}")
        self.code = code


class Failing(Noisy):
    def __init__(self, make_error):
        super().__init__()
        self.make_error = make_error

    def __getitem__(self, index):
        if index == 5:
            raise self.make_error()
        return torch.zeros(1)


@pytest.mark.parametrize("workers", [0, 1])
def test_the_users_exception_keeps_its_type_and_attributes(workers):
    dataset = Failing(lambda: PickyError(7, detail="no"))
    with pytest.raises(PickyError, match="sample 5: 7: no") as caught:
        list(stoker.DataLoader(dataset, 2, num_workers=workers))
    assert caught.value.code == 7
    if workers:
        assert "raise self.make_error()" in str(caught.value.__cause__)
    with pytest.raises(KeyError, match="sample 5") as caught:
        list(stoker.DataLoader(Failing(lambda: KeyError("k")), 2, num_workers=workers))
    assert caught.value.args == ("k",)


def test_an_exception_class_that_cannot_be_pickled_arrives_as_its_base():
    class LocalError(ValueError):
        pass

    with pytest.raises(ValueError, match="sample 5: odd"):
        list(stoker.DataLoader(Failing(lambda: LocalError("odd")), 2, num_workers=1))


@pytest.mark.parametrize("workers", [0, 1])
def test_stop_iteration_from_a_dataset_does_not_end_the_epoch_silently(workers):
    with pytest.raises(RuntimeError, match="sample 5"):
        list(stoker.DataLoader(Failing(StopIteration), 2, num_workers=workers))
