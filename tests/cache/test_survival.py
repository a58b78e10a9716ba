"""A cache on disk outlives its job, and nothing that happens to it spoils a batch."""

import errno
import json
import os
import signal
import subprocess

import numpy as np
import pytest
from torchvision import datasets
from torchvision import transforms as T

import stoker
from stoker.cli import main
from stoker.errors import StokerWarning
from tests import support
from tests.messages import assert_names, naming
from tests.support import ROOT, hits, python_command


class Job:
    """tests/cache/job.py, which checks each epoch against the dataset and reports on it."""

    def __init__(self, photos, cache_dir, *wrapper):
        job = "import runpy; runpy.run_module('tests.cache.job', run_name='__main__')"
        command = [*wrapper, *python_command(job), photos, cache_dir]
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, cwd=ROOT, stdin=pipe, stdout=pipe, text=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate()

    def tell(self, command):
        print(command, file=self.process.stdin, flush=True)

    def report(self):
        line = self.process.stdout.readline()
        assert line, f"the job ended with {self.process.wait()}"
        return json.loads(line)

    def ask(self, command="epoch"):
        self.tell(command)
        return self.report()


@pytest.fixture(scope="module")
def many_photos(photo_root, tmp_path_factory):
    """400 paths, so that an epoch is longer than what the loader works ahead on."""
    root = tmp_path_factory.mktemp("many")
    for number, path in enumerate(sorted(photo_root.glob("*/*")) * 20):
        (root / f"{number}.jpg").symlink_to(path)
    return root


def only_file(folder):
    (path,) = folder.iterdir()
    return path


def on_a_small_disk(folder, size):
    """A command that runs another with its own file system on `folder`."""
    mount = f'mount -t tmpfs -o size={size} small "$0" && exec "$@"'
    wrapper = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, str(folder)]
    try:
        subprocess.run([*wrapper, "true"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("this machine does not let a process mount its own file system")
    return wrapper


@pytest.mark.needs("signals")
def test_killed_while_filling_and_then_reused(many_photos, tmp_path):
    with Job(many_photos, tmp_path) as job:
        job.tell("killed")
        assert job.process.wait() == -signal.SIGKILL
    with Job(many_photos, tmp_path) as job:
        first, second = job.ask(), job.ask()
    assert 0 < first["hits"] < 400
    assert (second["hits"], first["warnings"], second["warnings"]) == (400, [], [])
    assert only_file(tmp_path)


def test_two_jobs_fill_one_cache_at_once(many_photos, tmp_path):
    with Job(many_photos, tmp_path) as one, Job(many_photos, tmp_path) as other:
        for command in ("new", "epoch", "epoch"):
            one.tell(command)
            other.tell(command)
            reports = [one.report(), other.report()]
            assert [report["warnings"] for report in reports] == [[], []]
    assert [report["hits"] for report in reports] == [400, 400]
    assert only_file(tmp_path).stat().st_size < 1.6 * 400 * 3 * 40 * 40


@pytest.mark.needs("/proc")
def test_a_full_and_then_a_read_only_disk(many_photos, tmp_path):
    with Job(many_photos, tmp_path, *on_a_small_disk(tmp_path, "1m")) as job:
        job.ask("budget")
        (warning,) = job.ask()["warnings"]
        assert os.strerror(errno.ENOSPC) in warning
        kept = job.ask()["hits"]
        assert 150 < kept < 220

        job.ask("read-only")
        report = job.ask()
        assert report["hits"] == kept
        assert os.strerror(errno.EROFS) in report["warnings"][0]

        job.ask("other size")
        report = job.ask()
        assert report["hits"] == 0
        assert_names(report["warnings"][0], "no cache", tmp_path)


@pytest.mark.needs("/proc")
def test_a_disk_too_full_to_start_on_is_left_clean(many_photos, tmp_path):
    with Job(many_photos, tmp_path, *on_a_small_disk(tmp_path, "8k")) as job:
        job.ask("budget")
        report = job.ask()
    assert os.strerror(errno.ENOSPC) in report["warnings"][0]
    assert report["files"] == []


def cut_to(size):
    return lambda path: os.truncate(path, int(size * path.stat().st_size))


def overwrite(start, end):
    def damage(path):
        content = np.memmap(path, np.uint8, "r+")
        part = content[start:end]
        part[:] = support.noise(len(part))

    return damage


def flip_bits(path):
    np.memmap(path, np.uint8, "r+")[50_000::1500] ^= 1


DAMAGES = {
    "emptied": cut_to(0),
    "halved": cut_to(0.5),
    "header": overwrite(0, 40),
    "counters": overwrite(64, 104),
    "table": overwrite(4096, 4096 + 16 * 2048),
    "records": overwrite(40_000, None),
    "bits": flip_bits,
}


@pytest.mark.needs("changes to open files")
@pytest.mark.parametrize(
    "workers",
    ["no workers", pytest.param("workers", marks=[pytest.mark.needs("fork"), pytest.mark.slow])],
)
def test_damage_between_and_during_epochs(many_photos, tmp_path, workers):
    with Job(many_photos, tmp_path) as job:
        for command in (workers, "new", "epoch"):
            job.ask(command)
        # Workers are slow to start, and differ only in how they meet a fault and report it.
        for name in ("halved", "bits") if workers == "workers" else DAMAGES:
            for is_during in (False, True):
                job.ask("new")
                warnings = job.ask("first batch")["warnings"] if is_during else []
                DAMAGES[name](only_file(tmp_path))
                warnings += job.ask("the rest" if is_during else "epoch")["warnings"]
                # Damage behind the loader shows in one epoch, and is made good in the next.
                warnings += job.ask()["warnings"] + job.ask()["warnings"]
                assert len(warnings) == 1, (name, is_during)
                assert "is damaged" in warnings[0]
                assert job.ask()["hits"] == 400, name


@pytest.mark.needs("signals")
def test_other_bus_errors_are_still_fatal(many_photos, tmp_path):
    with Job(many_photos, tmp_path) as job:
        job.ask()
        job.tell("bus error")
        assert job.process.wait(60) == -signal.SIGBUS


def test_another_caches_file_under_this_name_is_not_believed(photo_root, tmp_path):
    def loader(mode):
        steps = T.Compose([T.Resize((20, 20), mode), T.ToTensor()])
        return stoker.DataLoader(datasets.ImageFolder(photo_root, steps), cache_dir=tmp_path / "c")

    list(loader(T.InterpolationMode.NEAREST))
    other = only_file(tmp_path / "c").rename(tmp_path / "other")
    list(loader(T.InterpolationMode.BICUBIC))
    other.replace(only_file(tmp_path / "c"))
    with pytest.warns(StokerWarning, match="is damaged"):
        assert hits(loader(T.InterpolationMode.BICUBIC)) == 0


def test_a_link_under_its_name_is_not_followed(photos, tmp_path):
    list(stoker.DataLoader(photos, 8, cache_dir=tmp_path / "c"))
    path, thesis = only_file(tmp_path / "c"), tmp_path / "thesis.txt"
    thesis.write_text("years of work")
    path.unlink()
    path.symlink_to(thesis)
    with pytest.warns(StokerWarning, match=naming("no cache", tmp_path / "c")):
        assert hits(stoker.DataLoader(photos, 8, cache_dir=tmp_path / "c")) == 0
    assert main(["cache", str(tmp_path / "c"), "--clear"]) == 0
    assert path.read_text() == "years of work"


def test_the_command_lists_and_clears_only_what_stoker_made(photos, tmp_path, capsys):
    photos.transform.transforms.insert(0, T.Resize(50))
    loader = stoker.DataLoader(photos, 8, cache_dir=tmp_path)
    list(loader)
    ours = only_file(tmp_path)
    others = {"notes.txt": b"", f"{ours.name}.bak": ours.read_bytes()}
    others[f"stoker-{'0' * 32}.cache"] = b"a namesake"
    for name, content in others.items():
        (tmp_path / name).write_bytes(content)
    (tmp_path / f"{ours.name}.0123abcd.new").write_bytes(ours.read_bytes()[:99])

    assert main(["cache", str(tmp_path)]) == 0
    _, whole, cut_short, *_ = capsys.readouterr().out.splitlines()
    assert_names(whole, ours.name, " 20 ", "Resize(50)", photos.root)
    assert "damaged" in cut_short
    assert hits(loader) == 20

    assert main(["cache", str(tmp_path), "--clear"]) == 0
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == others
    assert [hits(loader), hits(loader)] == [0, 20]


def test_the_command_on_an_empty_and_a_missing_folder(tmp_path, capsys):
    assert main(["cache", str(tmp_path)]) == 0
    assert "no caches" in capsys.readouterr().out
    assert main(["cache", str(tmp_path / "nowhere")]) == 2
    assert_names(capsys.readouterr().err, "nowhere", "not a folder")
