#!/bin/sh
# Runs the equality and worker tests on other Pythons, which micromamba takes from conda-forge.
# Arguments go to pytest, in place of that selection. VERSIONS chooses the Pythons.
set -eu
cd "$(dirname "$0")/.."
[ $# -gt 0 ] || set -- --numprocesses=auto --maxprocesses=4 -m "not slow" \
  tests/ops/test_table.py tests/plan tests/rng/test_generators.py tests/rng/test_sample_seeder.py \
  tests/rng/test_locks.py \
  tests/frontend/recording/test_hooks.py tests/frontend/pillow/test_calls.py \
  tests/frontend/tensors/test_compose.py tests/frontend/decoders/test_loading.py \
  tests/runtime/test_recording.py tests/runtime/workers tests/system/test_descriptors.py \
  tests/test_other_libraries.py::test_timms_evaluation_steps_are_all_known

packages_of() {
  "$1/bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))'
}

install() {
  "$home/bin/python" -m pip install --quiet --no-compile --root-user-action=ignore "$@"
}

prepare() {
  [ -x "$home/bin/python" ] || micromamba create --quiet --yes --prefix "$home" \
    --override-channels --channel conda-forge "python=$version" pip
  # torch's CUDA libraries take 3 GB and suit every Python, so the project's own are borrowed.
  cuda=$(packages_of .venv)/nvidia
  [ ! -d "$cuda" ] || ln -sfn "$cuda" "$(packages_of "$home")/nvidia"
  install --no-deps -r requirements.txt timm
  install --no-warn-conflicts -r requirements-pythons.txt
  # The first Python with the stable ABI builds the wheel that those after it take too.
  install --no-deps --force-reinstall --no-index --find-links "$wheels" stoker 2>/dev/null || {
    "$home/bin/python" -m pip wheel --quiet --no-deps --wheel-dir "$wheels" .
    install --no-deps --force-reinstall --no-index --find-links "$wheels" stoker
  }
}

wheels=build/pythons/wheels
rm -rf "$wheels"
failed=
for version in ${VERSIONS:-3.11 3.12 3.13 3.14}; do
  echo "Python $version"
  home=$PWD/build/pythons/$version
  prepare
  OMP_WAIT_POLICY=passive "$home/bin/python" -m pytest --quiet "$@" || failed="$failed $version"
done
[ -z "$failed" ] || { echo "Tests failed on Python$failed." >&2 && exit 1; }
