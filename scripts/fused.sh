#!/bin/sh
# Runs the equality tests on a Pillow that fuses multiply-adds, as its arm64 wheels do. Builds the
# installed version with $CC. Needs x86-64 with FMA, and the headers of zlib, libjpeg and libwebp.
set -eu
cd "$(dirname "$0")/.."
python=.venv/bin/python
compiler=${CC:-cc}
version=$($python -c 'import PIL; print(PIL.__version__)')
out=$PWD/build/fused/$(basename "$compiler")-$version

if [ ! -d "$out/PIL" ]; then
  echo "Compiling Pillow $version with $compiler."
  # pip's cache knows nothing of the flags, so it must neither give nor keep this build.
  CC=$compiler CFLAGS="-O3 -mfma" $python -m pip install --quiet --no-cache-dir --no-deps \
    --no-binary pillow -Cwebp=enable --target "$out" "pillow==$version"
fi

export PYTHONPATH="$out" OMP_WAIT_POLICY=passive
$python -c 'from stoker.frontend.pillow.rounding import fuses_blends
assert fuses_blends(), "this compiler fused nothing, so the tests would show nothing"'
[ $# -gt 0 ] || set -- --numprocesses=auto --maxprocesses=4 -m "not slow" \
  tests/core tests/ops tests/frontend tests/plan tests/backends tests/per_sample tests/cache \
  tests/runtime
exec $python -m pytest "$@"
