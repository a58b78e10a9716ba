"""What import-linter's contracts cannot say about the source."""

import ast
import graphlib
import re
from collections import Counter

import pytest

from tests.support import ROOT

SOURCE = ROOT / "src"
TREES = {
    ".".join(path.relative_to(SOURCE).with_suffix("").parts): ast.parse(path.read_bytes())
    for path in SOURCE.rglob("*.py")
}


def imported_by(tree):
    """Imports inside functions and for type checking count too."""
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            for alias in node.names:
                module = f"{node.module}.{alias.name}"
                yield module if module in TREES else node.module


def test_no_files_import_each_other():
    graph = {name: TREES.keys() & set(imported_by(tree)) for name, tree in TREES.items()}
    # Sorting raises CycleError, which names the files.
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(TREES) > 100


def test_no_two_shared_classes_have_one_name():
    names = Counter(
        node.name
        for tree in TREES.values()
        for node in tree.body
        if isinstance(node, ast.ClassDef) and not node.name.startswith("_")
    )
    assert [name for name, count in names.items() if count > 1] == []


# What these modules have on every system, with the same meaning.
PORTABLE = {
    "os": "PathLike SEEK_CUR SEEK_END SEEK_SET W_OK _exit access close devnull dup dup2 environ"
    " fsdecode fsencode fspath fstat getpid listdir lseek makedirs open O_WRONLY path pathsep read"
    " replace rmdir scandir sep stat strerror unlink walk",
    "mmap": "mmap",
    "signal": "",
}
SYSTEM_MODULES = {"fcntl", "resource", "select", "pwd", "grp", "termios", "msvcrt", "_winapi"}
SYSTEM_NAMES = re.compile(r"sys\.platform|.*\b(CDLL|WinDLL|DupFd|PosixPath|st_uid|st_blocks)")


def platform_uses(tree):
    for node in ast.walk(tree):
        names = []
        if isinstance(node, ast.Import):
            yield from SYSTEM_MODULES & {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            yield from SYSTEM_MODULES & {node.module}
            names = [(node.module, alias.name) for alias in node.names]
        elif isinstance(node, ast.Attribute):
            names = [(getattr(node.value, "id", ""), node.attr)]
        elif isinstance(node, ast.Constant) and re.match(r"/(proc|sys|dev|tmp)\b", str(node.value)):
            yield node.value
        elif isinstance(node, ast.Call) and opens_text_in_the_locale(node):
            yield ast.unparse(node)
        for owner, name in names:
            is_unlisted = owner in PORTABLE and name not in PORTABLE[owner].split()
            if is_unlisted or SYSTEM_NAMES.fullmatch(f"{owner}.{name}"):
                yield f"{owner}.{name}"


def opens_text_in_the_locale(call):
    is_open = getattr(call.func, "id", "") == "open"
    if not is_open and getattr(call.func, "attr", "") not in ("read_text", "write_text"):
        return False
    is_binary = is_open and any("b" in getattr(mode, "value", "") for mode in call.args[1:2])
    return not is_binary and "encoding" not in [keyword.arg for keyword in call.keywords]


def test_only_the_system_package_uses_what_differs_by_platform():
    others = (name for name in TREES if not name.startswith("stoker.system."))
    assert [(name, use) for name in others for use in platform_uses(TREES[name])] == []


@pytest.mark.parametrize(
    "code",
    [
        "import fcntl",
        "from os import fork",
        "os.pread(file, 1, 0)",
        "signal.SIGKILL",
        "sys.platform",
        "path.stat().st_uid",
        "Path('/proc/self')",
        "open(path, 'w')",
        "path.read_text()",
    ],
)
def test_each_kind_of_platform_use_is_found(code):
    assert len(list(platform_uses(ast.parse(code)))) == 1
