import atexit
import json
import os
import sys
import textwrap

import pytest

from stoker.cli import doctor
from stoker.tools.doctor.findings import Finding, Report
from tests.commands import as_json, put, refused, stoker
from tests.messages import assert_names

PRELUDE = """\
import torch
from torch.utils.data import DataLoader, TensorDataset
a, b, c = (DataLoader(range(4), size) for size in (1, 2, 3))
"""


@pytest.fixture(autouse=True)
def exit_handlers(tmp_path, monkeypatch):
    """Also makes each test forget the modules that it wrote."""
    handlers = []
    monkeypatch.setattr(atexit, "register", lambda *handler: handlers.append(handler))
    monkeypatch.chdir(tmp_path)
    yield handlers
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


@pytest.fixture
def examined(monkeypatch):
    """The batch sizes of the loaders that reach the doctor, which finds nothing."""
    sizes = []

    def examine(*loaders):
        sizes.extend(getattr(loader, "inner", loader).batch_size for loader in loaders)
        return Report([], {}, {}, {"train_loader": "fine"}, [])

    monkeypatch.setattr(doctor, "doctor", examine)
    return sizes


@pytest.fixture
def write(tmp_path):
    def write(source, name="train.py"):
        return put(tmp_path, name, (PRELUDE + textwrap.dedent(source)).encode())

    return write


def test_the_real_doctor_fails_a_faulty_loader(write):
    write("""
        def loaders():
            levels = torch.randint(256, (32, 3, 8, 8), generator=torch.Generator().manual_seed(0))
            data = TensorDataset(levels.float(), torch.arange(32) % 4)
            return DataLoader(data, 8, shuffle=True), DataLoader(data, 8)
    """)
    findings = as_json("doctor", "train.py:loaders", code=1)["findings"]
    assert {"split-leak", "unscaled-input"} <= {finding["code"] for finding in findings}


@pytest.mark.parametrize(("severity", "code"), [("error", 1), ("warning", 0), ("note", 0)])
def test_only_an_error_fails(write, monkeypatch, severity, code):
    report = Report([Finding("x", severity, "Seen.", "Mend.")], {}, {}, {"train_loader": "y"}, [])
    monkeypatch.setattr(doctor, "doctor", lambda _: report)
    result = stoker("doctor", f"{write('')}:a")
    assert (result.code, result.out, result.err) == (code, f"{report}\n", "")


@pytest.mark.parametrize(
    ("returned", "sizes", "remark"),
    [
        ("a", [1], ""),
        ("b, a", [2, 1], ""),
        ("[a, None]", [1], ""),
        ("a, b, ['cat', 'dog']", [1, 2], ""),
        ("a, b, c", [1, 2], "not item 2"),
        ("{'anything': b}", [2], ""),
        ("{'test': a, 'valid': b, 'Train_loader': c, 'classes': 10}", [3, 2], "not test"),
        ("{'test': a, 'train': b}", [2, 1], ""),
        ("Wrapper(b), c", [2, 3], ""),
    ],
)
def test_loaders_come_alone_in_a_sequence_or_by_name(write, examined, returned, sizes, remark):
    write(f"""
        class Wrapper:
            def __init__(self, inner): self.inner = inner
            def __iter__(self): return iter(self.inner)
        def loaders(): return {returned}
    """)
    result = stoker("doctor", "train.py:loaders")
    assert (result.code, examined, bool(result.err)) == (0, sizes, bool(remark))
    assert remark in result.err


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("def f(): pass", "gave None"),
        ("def f(): return TensorDataset(torch.ones(3))", "Wrap each"),
        ("def f(): return {'x': a, 'y': b}", "'x', 'y'"),
        ("def f(root): pass", "argument: 'root'"),
        ("def g(): pass", "'g'"),
        ("if __name__ == '__main__': f = a", "__main__"),
        ("def f(:", "line 4"),
        ("import no_such_package", "line 4, in <module>\n    import no_such_package\nModuleNot"),
        ("raise SystemExit(0)", "ended the program"),
        ("raise KeyError('\\x1b[2J'.strip())", "KeyError"),
    ],
)
def test_a_mistake_in_the_file_is_a_message(write, source, words):
    message = refused("doctor", f"{write(source)}:f")
    assert words in message
    assert "stoker/cli" not in message


def test_a_wrong_target_is_a_message():
    assert "no file" in refused("doctor", "absent.py:f")
    assert_names(refused("doctor", "train.py"), "'train.py'", "train.py:")


def test_an_exception_shows_the_users_own_lines(write, tmp_path):
    write("def make(): return DataLoader(range(4), batch_size=-1)", "parts.py")
    write("import parts\ndef loaders(): return parts.make()")
    *lines, problem = refused("doctor", "train.py:loaders").splitlines()
    expected = [
        ["loaders()"],
        [tmp_path / "train.py", 5, "loaders"],
        ["def loaders(): return parts.make()"],
        [tmp_path / "parts.py", 4, "make"],
        ["def make(): return DataLoader(range(4), batch_size=-1)"],
    ]
    for line, facts in zip(lines, expected, strict=True):
        assert_names(line, *facts)
    assert_names(problem, "ValueError", "batch_size=-1")


def test_a_script_has_its_neighbours_its_arguments_and_no_main(write, examined):
    write("", "code/neighbour.py")
    source = """
        import argparse, neighbour
        def loaders():
            parser = argparse.ArgumentParser()
            parser.add_argument("--json", required=True)
            return getattr(neighbour, parser.parse_args().json)
        if __name__ == "__main__":
            raise RuntimeError("training began")
    """
    target, before = f"{write(source, 'code/my-run.py')}:loaders", (sys.argv[:], sys.path[:])
    assert "after --" in refused("doctor", target, "--json")
    assert json.loads(stoker("doctor", target, "--json", "--", "--json", "c").out)["findings"] == []
    assert (examined, (sys.argv, sys.path)) == ([3], before)


def test_a_file_in_a_package_may_import_relatively(write, examined):
    for name in ("__init__", "common", "data/__init__"):
        write("", f"src/project/{name}.py")
    write("from ..common import b\nimport project", "src/project/data/build.py")
    assert stoker("doctor", "src/project/data/build.py:b").code == 0
    assert examined == [2]


def test_a_file_named_like_a_module_does_not_replace_it(write, examined):
    assert stoker("doctor", f"{write('', 'json.py')}:c").code == 0
    assert (examined, sys.modules["json"]) == ([3], json)


def test_what_the_file_prints_stays_out_of_the_json(write, examined, capfd, exit_handlers):
    write("import os\nprint('loading')\ndef f(): os.system('echo child'); return a")
    result = stoker("doctor", "train.py:f", "--json")
    assert (json.loads(result.out)["findings"], result.err) == ([], "loading\n")
    assert tuple(capfd.readouterr()) == ("", "child\n")
    assert exit_handlers[-1] == (os.dup2, 2, 1)
