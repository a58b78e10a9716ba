"""`stoker run` is Python with the switch on. Scripts that import no torch start in no time."""

import os
import signal
import subprocess
import sys
import textwrap

import pytest

import stoker
from tests import commands
from tests.messages import assert_names

SIGNALS = pytest.mark.needs("signals")
RUN = "-m", "stoker", "run"


@pytest.fixture
def python(tmp_path):
    def run(*arguments, **environment):
        (tmp_path / "tmp").mkdir(exist_ok=True)
        return subprocess.run(
            [sys.executable, *map(str, arguments)],
            capture_output=True,
            text=True,
            cwd=tmp_path,
            env=os.environ | {"TMPDIR": str(tmp_path / "tmp")} | environment,
            timeout=120,
        )

    return run


@pytest.fixture
def write(tmp_path):
    def put(name, source):
        return commands.put(tmp_path, name, textwrap.dedent(source).encode())

    return put


def summary_of(result):
    return [line for line in result.stderr.splitlines() if line.startswith("stoker: ")]


LOOKING = """
    import sys
    print(sys.argv, sys.path, __name__, __file__, __spec__ and __spec__.name, sorted(globals()))
    print(sys.flags, "torch" in sys.modules, "numpy" in sys.modules)
"""


@pytest.mark.parametrize(
    "program",
    [["tools/look.py"], ["-m", "tools.look"], ["-mtools"], ["tools"]],
    ids=["script", "module", "package", "folder"],
)
def test_the_program_sees_what_python_shows_it(python, write, program):
    write("tools/look.py", LOOKING)
    write("tools/__main__.py", LOOKING)
    arguments = *program, "--threads", "x", "--help", "--", "-m", ""
    ours, theirs = python("-O", *RUN, "--threads", 1, *arguments), python("-O", *arguments)
    assert (ours.returncode, ours.stdout) == (0, theirs.stdout)
    assert ours.stdout.endswith("False False\n")


@pytest.mark.parametrize(
    ("ending", "code", "lines"),
    [
        ("sys.exit(7)", 7, 1),
        ("sys.exit('gave up')", 1, 1),
        ("1 / 0", 1, 1),
        ("(", 1, 1),
        pytest.param("signal.raise_signal(signal.SIGINT)", -signal.SIGINT, 1, marks=SIGNALS),
        pytest.param("signal.raise_signal(signal.SIGTERM)", -signal.SIGTERM, 0, marks=SIGNALS),
        pytest.param("os.fork() and os.wait()", 0, 1, marks=pytest.mark.needs("fork")),
    ],
)
def test_it_ends_as_under_python_and_then_sums_up_once(python, write, ending, code, lines):
    script = write("end.py", f"import os, signal, sys\n{ending}")
    theirs, quiet, ours = python(script), python(*RUN, "--quiet", script), python(*RUN, script)
    assert (quiet.returncode, quiet.stderr) == (code, theirs.stderr)
    assert (ours.returncode, len(summary_of(ours))) == (code, lines)
    assert ours.stderr.startswith(theirs.stderr)


def test_a_missing_script_gets_pythons_error_alone(python):
    ours, theirs = python(*RUN, "missing.py"), python("missing.py")
    assert (ours.returncode, ours.stderr) == (2, theirs.stderr)


def test_only_the_first_rank_of_a_launcher_sums_up(python, write):
    script = write("empty.py", "")
    assert_names(python(*RUN, script, RANK="0").stderr, "Nothing got faster", "DataLoader")
    assert python(*RUN, script, RANK="1").stderr == ""


def test_another_sitecustomize_runs_and_another_python_is_unharmed(python, write, tmp_path):
    write("site/sitecustomize.py", "print('customised')")
    write("broken/stoker/__init__.py", "raise RuntimeError")
    script = write(
        "parent.py",
        """
        import os, subprocess, sys, sitecustomize
        print(os.path.basename(os.path.dirname(sitecustomize.__file__)), flush=True)
        os.environ["PYTHONPATH"] = os.environ["PYTHONPATH"].split(os.pathsep)[0] + ":broken"
        subprocess.run([sys.executable, "-c", "print('child')"], check=True)
        """,
    )
    path = os.pathsep.join([str(tmp_path / "site"), os.environ.get("PYTHONPATH", "")])
    result = python(*RUN, "--quiet", script, PYTHONPATH=path)
    assert (result.stdout.split()[-3:], result.stderr) == (["customised", "site", "child"], "")


@pytest.mark.parametrize(
    ("arguments", "facts"),
    [
        ([], ["train.py"]),
        (["-m"], ["-m"]),
        (["--threads", "0", "a.py"], ["--threads", 0]),
        (["--threads", "many", "a.py"], ["--threads", "many"]),
        (["--cache", "big", "a.py"], ["--cache", "big", "off", "8GB"]),
        (["--cache-dir", __file__, "a.py"], ["--cache-dir", "is a file"]),
        (["--cache-dir=s3://bucket", "a.py"], ["--cache-dir", "s3://bucket"]),
        (["--thread", "a.py"], ["--thread"]),
    ],
)
def test_a_wrong_flag_is_refused(arguments, facts):
    assert_names(commands.refused("run", *arguments), *facts)


def test_a_python_that_ignores_the_environment_is_refused(python, write):
    # Such a Python may find stoker only in its working folder.
    write("empty.py", "").with_name("stoker").symlink_to(stoker.__path__[0])
    result = python("-E", *RUN, "empty.py")
    assert result.returncode == 2
    assert_names(result.stderr, "-E", "install()")


TRAINING = """
    import gc, multiprocessing, os, sys, warnings
    gc.disable()
    import torch
    from torch.utils import data
    assert not {"torchvision", "stoker.loader"} & sys.modules.keys()
    data.DataLoader(range(2))
    assert "stoker.loader" not in sys.modules
    warnings.simplefilter("error")
    warnings.filterwarnings("ignore", "This DataLoader will create")
    warnings.filterwarnings("ignore", ".*multi-threaded")
    list(data.DataLoader(type("Odd\\x1b[2J", (list,), {})([1, 2])))

    from PIL import Image
    from torchvision import datasets, transforms as T
    steps = T.Compose([T.Resize((8, 8)), T.ToTensor()])
    photos = datasets.ImageFolder(sys.argv[1], steps)

    class Own(data.Subset):
        def __getitem__(self, index):
            return steps(Image.open(photos.samples[index][0]).convert("RGB"))
        __getitems__ = None

    class OwnIterator(data.DataLoader):
        def _get_iterator(self):
            return data.dataloader._SingleProcessDataLoaderIter(self)

    def rank(number):
        os.environ["RANK"] = str(number)
        list(data.DataLoader(data.TensorDataset(torch.arange(10 + number)), 5))

    for epoch in range(30):
        list(loader := data.DataLoader(photos, 5, shuffle=True))
    print(loader.explain())
    list(data.DataLoader(Own(photos, range(20)), 10, num_workers=1))
    list(OwnIterator(range(3)))
    torch.multiprocessing.start_processes(rank, nprocs=2, start_method="fork")
    raise KeyboardInterrupt
"""


@pytest.mark.needs("fork")
def test_the_summary_has_one_line_for_each_loader(python, write, photo_root, tmp_path):
    flags = "--threads", 3, "--cache", "off"
    result = python(*RUN, *flags, write("train.py", TRAINING), photo_root)
    assert result.returncode == -signal.SIGINT, result.stderr
    assert_names(result.stdout, "native x3")
    assert_names(result.stdout, "cache=False")
    text, native, recorded, unswitched, spawned = summary_of(result)
    assert_names(text, "Odd\\x1b[2J", "Native: nothing")
    assert_names(native, "ImageFolder", 20, 120, "waited", "%", "Native", "Resize", "ToTensor")
    assert_names(recorded, "Own", "2 batches", "Native", "open", "resize", "Python: Own")
    assert_names(unswitched, "OwnIterator", "stayed torch's")
    assert_names(spawned, "TensorDataset", 10, "2 batches")
    assert list((tmp_path / "tmp").glob("stoker-run-*")) == []


SPAWNING = """
    import gc, sys
    gc.disable()
    import torch

    def rank(_):
        for size in range(1, 10):
            iterator = iter(torch.utils.data.DataLoader(range(size)))
            list(iterator)
        print(type(iterator).__name__)

    if __name__ == "__main__":
        if sys.argv[1:]:
            import stoker
            stoker.install()
        torch.multiprocessing.spawn(rank)
"""


@pytest.mark.parametrize("way", [pytest.param("run", marks=pytest.mark.slow), "install"])
def test_a_spawned_rank_has_the_switch(python, write, way):
    script = write("spawn.py", SPAWNING)
    result = python(*RUN, script) if way == "run" else python(script, way)
    assert result.stdout == "SwitchedIterator\n", result.stderr
    if way == "run":
        *listed, others, verdict = summary_of(result)
        assert len(listed) == 6
        assert_names(others, 3)
        assert_names(verdict, "Nothing got faster", "images")
    else:
        assert summary_of(result) == []
