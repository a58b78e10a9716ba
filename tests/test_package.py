"""The package builds from its own files, and runs away from the checkout."""

import functools
import os
import shutil
import subprocess
import sys
import tomllib
import venv
import zipfile
from importlib import metadata

import pytest
from packaging.requirements import Requirement

from tests.support import ROOT

pytestmark = pytest.mark.timeout(900)

MAIN_JOB = """
import sys, stoker
from stoker import cli
assert stoker.__file__.startswith(sys.prefix), stoker.__file__
assert cli.main(["bench", "--images", "16", "--rounds", "1"]) == 0
print(open("/proc/self/maps").read())
"""


def run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@functools.cache
def needed_by(name, extras=()):
    """The installed distributions that a plain install of `name` brings with it."""
    names = set()
    for requirement in map(Requirement, metadata.requires(name) or ()):
        marker = requirement.marker
        if marker is None or any(marker.evaluate({"extra": extra}) for extra in ("", *extras)):
            names |= {requirement.name, *needed_by(requirement.name, tuple(requirement.extras))}
    return names


class CleanEnvironment:
    """Has the declared dependencies and nothing else. They are linked, since torch takes 5 GB."""

    def __init__(self, folder):
        venv.create(folder)
        self.folder, self.python = folder, folder / "bin" / "python"
        (site,) = folder.glob("lib/python*/site-packages")
        declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
        names = {Requirement(line).name for line in declared}
        for found in map(metadata.distribution, names.union(*map(needed_by, names))):
            for top in {file.parts[0] for file in found.files} - {"..", "__pycache__"}:
                if not (site / top).exists():
                    (site / top).symlink_to(found.locate_file(top))

    def install(self, *arguments, **options):
        pip = sys.executable, "-m", "pip", "--python", self.python
        run(*pip, "install", "--no-compile", *arguments, **options)

    def main_job(self):
        return run(self.python, "-I", "-c", MAIN_JOB, cwd=self.folder)


@pytest.fixture
def repository(tmp_path):
    """The working tree as a git repository of its own."""
    ignored = shutil.ignore_patterns("__pycache__", "*.so")
    for name in ("src", "core", "scripts"):
        shutil.copytree(ROOT / name, tmp_path / "repository" / name, ignore=ignored)
    for name in ("pyproject.toml", "CMakeLists.txt", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path / "repository")
    git = (
        "git",
        "-C",
        tmp_path / "repository",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@test",
    )
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Test"]):
        run(*git, *arguments)
    return tmp_path / "repository"


@pytest.mark.parametrize(
    "settings",
    [
        pytest.param({"SKBUILD_CMAKE_DEFINE": "CMAKE_CXX_FLAGS_RELEASE=-O0"}, id="unoptimised"),
        pytest.param({}, id="as released", marks=pytest.mark.slow),
    ],
)
def test_the_released_wheel_installs_without_a_compiler_and_runs_the_main_job(
    repository, tmp_path, settings
):
    run(sys.executable, repository / "scripts" / "release.py", env=os.environ | settings)
    wheel, sdist = sorted((repository / "dist").iterdir(), key=lambda path: path.suffix != ".whl")
    assert "manylinux" in wheel.name
    assert sdist.name.endswith(".tar.gz")
    with zipfile.ZipFile(wheel) as contents:
        source = repository / "src"
        files = {str(path.relative_to(source)) for path in source.rglob("*") if path.is_file()}
        assert {"stoker/py.typed", "stoker/_core.pyi"} <= files <= set(contents.namelist())
        (notice,) = (name for name in contents.namelist() if name.endswith(".libjpeg-turbo"))
        assert contents.read(notice).count(b"Independent JPEG Group") > 1
        (notice,) = (name for name in contents.namelist() if name.endswith(".libdeflate"))
        assert b"Eric Biggers" in contents.read(notice)

    clean = CleanEnvironment(tmp_path / "clean")
    clean.install("--no-index", wheel, env=os.environ | {"PATH": str(clean.python.parent)})
    printed = clean.main_job()
    assert "JPEGs and PNGs are decoded only where needed" in printed
    assert "Batches identical" in printed
    assert "stoker.libs/libjpeg-" in printed
    assert "stoker.libs/libdeflate-" in printed
    assert "/libjpeg.so" not in printed
    assert "/libdeflate.so" not in printed


@pytest.mark.slow
@pytest.mark.parametrize(
    ("option", "library", "package"),
    [
        ("CMAKE_DISABLE_FIND_PACKAGE_JPEG=ON", "libjpeg-turbo", "libjpeg-dev"),
        ("STOKER_PNG=OFF", "libdeflate", "libdeflate-dev"),
    ],
)
def test_an_install_from_git_without_a_library_works_and_says_how_to_get_the_speed(
    repository, tmp_path, option, library, package
):
    options = f"-Ccmake.define.{option}", "-Ccmake.define.CMAKE_CXX_FLAGS_RELEASE=-O0"
    clean = CleanEnvironment(tmp_path / "clean")
    clean.install("--no-deps", "--no-cache-dir", *options, f"git+{repository.as_uri()}")
    printed = clean.main_job()
    assert f"built without {library}" in printed
    assert package in printed
    assert "Batches identical" in printed
