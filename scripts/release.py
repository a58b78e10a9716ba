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
# By platform: the tool that copies libraries into a wheel, the variable by which it finds them,
# and where they are in a prefix from conda-forge.
_BUNDLERS = {
    "linux": ("auditwheel", "repair", "LD_LIBRARY_PATH", "lib"),
    "darwin": ("delocate.cmd.delocate_wheel", "DYLD_LIBRARY_PATH", "lib"),
    "win32": ("delvewheel", "repair", "PATH", "Library/bin"),
}
_LICENCES = "MIT AND BSD-3-Clause AND IJG AND Zlib"
_IJG_CREDIT = "This software is based in part on the work of the Independent JPEG Group.\n\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=ROOT / "dist", help="default: dist/")
    parser.add_argument("--wheel", type=Path, help="finish this wheel instead of building any")
    parser.add_argument(
        "--prefix", type=Path, help="where the image libraries are (default: the system's)"
    )
    for library, (option, *_) in _LIBRARIES.items():
        about = f"{library}'s licence (default: the copy under --prefix or /usr)"
        parser.add_argument(f"--{option}-notice", dest=library, type=Path, help=about)
    options = parser.parse_args()
    prefix = options.prefix and options.prefix.resolve()
    notices = _notices(vars(options), prefix or Path("/usr"))
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        if not options.wheel:
            setting = [f"-Ccmake.define.CMAKE_PREFIX_PATH={prefix}"] if prefix else []
            _run("build", *setting, "--outdir", scratch, ROOT)
        _bundle_libraries(options.wheel or _one(scratch, "*.whl"), prefix, scratch / "repaired")
        _run("wheel", "unpack", "--dest", scratch / "open", _one(scratch, "repaired/*.whl"))
        wheel = _one(scratch, "open/*")
        _require_full_speed(wheel)
        _add_notices(_one(wheel, "*.dist-info"), notices)
        options.out.mkdir(parents=True, exist_ok=True)
        _run("wheel", "pack", "--dest-dir", options.out, wheel)
        if not options.wheel:
            shutil.copy(_one(scratch, "*.tar.gz"), options.out)


def _bundle_libraries(wheel: Path, prefix: Path | None, out: Path) -> None:
    *tool, variable, folder = _BUNDLERS[sys.platform]
    environment = dict(os.environ)
    # auditwheel looks for patchelf on the PATH.
    searched = [("PATH", Path(sys.executable).parent)]
    for name, first in searched + ([(variable, prefix / folder)] if prefix else []):
        environment[name] = os.pathsep.join(filter(None, (str(first), environment.get(name))))
    _run(*tool, "--wheel-dir", out, wheel, environment=environment)


def _run(module: str, *arguments: object, environment: dict[str, str] | None = None) -> None:
    command = [sys.executable, "-m", module, *map(str, arguments)]
    if subprocess.run(command, env=environment).returncode:
        sys.exit(f"{module} failed, so nothing was released.")


def _one(folder: Path, pattern: str) -> Path:
    (found,) = folder.glob(pattern)
    return found


def _licence_of(library: str, given: Path | None, prefix: Path) -> str:
    option, *places = _LIBRARIES[library]
    found = [given] if given else [p for own in places for p in sorted(prefix.glob(own))]
    if not found or not found[0].is_file():
        sys.exit(f"{library}'s licence was not found. Name its file with --{option}-notice.")
    return "\n".join(dict.fromkeys(path.read_text("utf-8") for path in found))


def _notices(given: dict[str, Path | None], prefix: Path) -> dict[str, str]:
    """For the code of others that the wheel holds, from the packages that it was built with."""
    nanobind = {file.name: file for file in metadata.files("nanobind") or ()}
    return {
        "libjpeg-turbo": _IJG_CREDIT + _licence_of("libjpeg-turbo", given["libjpeg-turbo"], prefix),
        "libdeflate": _licence_of("libdeflate", given["libdeflate"], prefix),
        "nanobind": nanobind["LICENSE"].read_text(),
        "robin-map": nanobind["robin_map.h"].read_text().partition("#ifndef")[0],
    }


def _require_full_speed(wheel: Path) -> None:
    libraries = "{'libjpeg-turbo': _core.jpeg_library(), 'libdeflate': _core.png_library()}"
    ask = f"import _core; print(*(k for k, v in {libraries}.items() if not v), end='')"
    if sys.platform == "win32":
        # The package does this for itself, but importing that needs torch.
        ask = f"import os; os.add_dll_directory({str(wheel / 'stoker.libs')!r}); {ask}"
    command = [sys.executable, "-B", "-c", ask]
    if reason := subprocess.check_output(command, cwd=wheel / "stoker", text=True):
        sys.exit(f"This wheel would decode slowly, so nothing was released. It lacks {reason}.")


def _add_notices(info: Path, notices: dict[str, str]) -> None:
    fields = [f"License-Expression: {_LICENCES}"]
    for name, text in notices.items():
        (info / "licenses" / f"LICENSE.{name}").write_text(text, "utf-8")
        fields.append(f"License-File: LICENSE.{name}")
    before = (info / "METADATA").read_text("utf-8")
    after = re.sub("^License-Expression: .*", "\n".join(fields), before, count=1, flags=re.M)
    (info / "METADATA").write_text(after, "utf-8", newline="\n")


if __name__ == "__main__":
    main()
