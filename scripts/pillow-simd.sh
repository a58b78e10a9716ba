#!/bin/sh
# Builds Pillow-SIMD into build/pillow-simd, where the benchmark looks for it. It has Pillow's name,
# so it cannot be installed beside that. Needs AVX2, and the headers of zlib and libjpeg.
set -eu
cd "$(dirname "$0")/.."

# pip's cache knows nothing of the flag, so it must neither give nor keep this build.
CC="${CC:-cc} -mavx2" .venv/bin/python -m pip install --quiet --no-cache-dir --no-deps --upgrade \
  --target build/pillow-simd pillow-simd==12.1.1.post0
