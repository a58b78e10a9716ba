"""Builds an sdist, and from it a wheel that carries its image libraries and needs no compiler."""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# By library: the option that names its licence, and where Debian, Ubuntu and Fedora keep that.
_LIBRARIES = {
    "libjpeg-turbo": (
        "jpeg",
        "share/doc/libjpeg*turbo*/copyright",
        "share/licenses/libjpeg-turbo/*",
    ),
    "libdeflate": ("deflate", "share/doc/libdeflate0/copyright", "share/licenses/libdeflate/*"),
}
_LICENCES = "MIT AND BSD-3-Clause AND IJG AND Zlib"
_IJG_CREDIT = "This software is based in part on the work of the Independent JPEG Group.\n\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=ROOT / "dist", help="default: dist/")
    for library, (option, *_) in _LIBRARIES.items():
        about = f"{library}'s licence (default: the system's copy)"
        parser.add_argument(f"--{option}-notice", dest=library, type=Path, help=about)
    options = parser.parse_args()
    notices = _notices(vars(options))
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        _run("build", "--outdir", scratch, ROOT)
        _run("auditwheel", "repair", "--wheel-dir", scratch / "repaired", _one(scratch, "*.whl"))
        _run("wheel", "unpack", "--dest", scratch / "open", _one(scratch, "repaired/*.whl"))
        wheel = _one(scratch, "open/*")
        _require_full_speed(wheel)
        _add_notices(_one(wheel, "*.dist-info"), notices)
        options.out.mkdir(parents=True, exist_ok=True)
        _run("wheel", "pack", "--dest-dir", options.out, wheel)
        shutil.copy(_one(scratch, "*.tar.gz"), options.out)


def _run(module: str, *arguments: object) -> None:
    # auditwheel looks for patchelf on the PATH.
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    command = [sys.executable, "-m", module, *map(str, arguments)]
    if subprocess.run(command, env=os.environ | {"PATH": path}).returncode:
        sys.exit(f"{module} failed, so nothing was released.")


def _one(folder: Path, pattern: str) -> Path:
    (found,) = folder.glob(pattern)
    return found


def _licence_of(library: str, given: Path | None) -> str:
    option, *places = _LIBRARIES[library]
    found = [given] if given else [p for own in places for p in sorted(Path("/usr").glob(own))]
    if not found or not found[0].is_file():
        sys.exit(f"{library}'s licence was not found. Name its file with --{option}-notice.")
    return "\n".join(dict.fromkeys(path.read_text() for path in found))


def _notices(given: dict[str, Path | None]) -> dict[str, str]:
    """For the code of others that the wheel holds, from the packages that it was built with."""
    nanobind = {file.name: file for file in metadata.files("nanobind") or ()}
    return {
        "libjpeg-turbo": _IJG_CREDIT + _licence_of("libjpeg-turbo", given["libjpeg-turbo"]),
        "libdeflate": _licence_of("libdeflate", given["libdeflate"]),
        "nanobind": nanobind["LICENSE"].read_text(),
        "robin-map": nanobind["robin_map.h"].read_text().partition("#ifndef")[0],
    }


def _require_full_speed(wheel: Path) -> None:
    libraries = "{'libjpeg-turbo': _core.jpeg_library(), 'libdeflate': _core.png_library()}"
    ask = f"import _core; print(*(k for k, v in {libraries}.items() if not v), end='')"
    command = [sys.executable, "-B", "-c", ask]
    if reason := subprocess.check_output(command, cwd=wheel / "stoker", text=True):
        sys.exit(f"This wheel would decode slowly, so nothing was released. It lacks {reason}.")


def _add_notices(info: Path, notices: dict[str, str]) -> None:
    fields = [f"License-Expression: {_LICENCES}"]
    for name, text in notices.items():
        (info / "licenses" / f"LICENSE.{name}").write_text(text)
        fields.append(f"License-File: LICENSE.{name}")
    before = (info / "METADATA").read_text()
    after = re.sub("^License-Expression: .*", "\n".join(fields), before, count=1, flags=re.M)
    (info / "METADATA").write_text(after)


if __name__ == "__main__":
    main()
