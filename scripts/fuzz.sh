#!/bin/sh
# Fuzzes the JPEG decoder against libjpeg-turbo and the PNG decoder against Pillow, under ASan and
# UBSan: scripts/fuzz.sh [seconds for each] [jpeg|png]
# The corpora grow in build/fuzz from run to run, and a failing input is written there.
set -eu
cd "$(dirname "$0")/.."
seconds=${1:-60}
targets=${2:-jpeg png}
out=build/fuzz
sanitize="-fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all"
if [ -x .venv/bin/python ]; then python=.venv/bin/python; else python=${PYTHON:-python3}; fi
mkdir -p $out/core $out/fuzz

can_build() {
  printf '#include <cstdio>\n#include <jpeglib.h>\n#include <libdeflate.h>
extern "C" int LLVMFuzzerTestOneInput() { return 0; }\n' |
    clang++ $sanitize -x c++ - -ljpeg -ldeflate -o $out/probe 2>/dev/null
}
as_root() {
  if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

if ! can_build && command -v apt-get >/dev/null; then
  echo "Installing clang, its sanitizers and the headers of libjpeg-turbo and libdeflate."
  as_root apt-get update -qq
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
    clang libclang-rt-dev libjpeg-dev libdeflate-dev
fi
if ! can_build; then
  echo "Install clang with libFuzzer, libjpeg-turbo and libdeflate, then try again." >&2
  exit 1
fi

# Tracing comparisons would slow every loop over pixels and bits.
compile="clang++ -c -std=c++20 -gline-tables-only $sanitize -fno-sanitize-coverage=trace-cmp
  -iquote core -D_GLIBCXX_ASSERTIONS -DSTOKER_HAS_JPEG -DSTOKER_HAS_PNG"
rm -f $out/core/*.o
# The target replaces a function of this file, which must therefore not be inlined.
$compile -O0 core/image.cpp -o $out/core/image.o
printf '%s\n' core/kernels*.cpp fuzz/*.cpp core/jpeg*.cpp core/png*.cpp core/header.cpp core/file.cpp \
  core/platform*.cpp |
  xargs -P "$(nproc)" -I % $compile -O1 % -o $out/%.o

for target in $targets; do
  own=$out/$target
  clang++ $sanitize $out/fuzz/$target.cpp.o $out/core/*.o -Wl,--allow-multiple-definition \
    -ljpeg -ldeflate -o $own
  mkdir -p $own-corpus
  "$python" fuzz/seeds.py $target $own-seeds
  PYTHON=$python $own -max_total_time="$seconds" -max_len=16384 -timeout=20 \
    -verbosity="${VERBOSITY:-0}" -print_final_stats=1 -artifact_prefix=$own- $own-corpus $own-seeds
done
