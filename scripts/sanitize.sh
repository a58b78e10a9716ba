#!/bin/sh
# Runs the core's tests and the soak's scenarios with threads under GCC's sanitizers:
# scripts/sanitize.sh thread|address. The second includes UBSan. Any report fails the run.
set -eu
cd "$(dirname "$0")/.."
case ${1:-} in
  thread) checks=thread runtime=libtsan.so ;;
  address) checks=address,undefined,float-cast-overflow runtime=libasan.so ;;
  *) echo "usage: scripts/sanitize.sh thread|address" >&2 && exit 2 ;;
esac
out=$PWD/build/sanitize-$1
packages_of() { "$1/bin/python" -c "import site; print(site.getsitepackages()[0])"; }

# An environment of its own, which borrows every package but stoker.
.venv/bin/python -m venv --without-pip "$out"
.venv/bin/python -c "import os, torch; print(os.path.dirname(torch.__path__[0]))" \
  >"$(packages_of "$out")/borrowed.pth"
CXX=g++ .venv/bin/python -m pip install --quiet --no-deps --no-build-isolation --upgrade \
  --target "$(packages_of "$out")" -Cbuild-dir="$out/core" -Cinstall.strip=false \
  -Ccmake.build-type=RelWithDebInfo -Ccmake.define.CMAKE_CXX_FLAGS_RELWITHDEBINFO="-O1 -g1" \
  -Ccmake.define.CMAKE_CXX_FLAGS="-fsanitize=$checks -D_GLIBCXX_ASSERTIONS" .

rm -f "$out"/report.*
# Python frees little at exit, so leaks are the soak's to find. TSan cannot see OpenMP's locks.
export ASAN_OPTIONS="log_path=$out/report detect_leaks=0 allocator_may_return_null=1
  suppressions=$PWD/scripts/asan-suppressions.txt"
export UBSAN_OPTIONS="log_path=$out/report print_stacktrace=1"
export TSAN_OPTIONS="log_path=$out/report allocator_may_return_null=1 die_after_fork=0
  suppressions=$PWD/scripts/tsan-suppressions.txt"
# In the child of a process with threads, TSan can neither start threads nor deliver signals.
if [ "$1" = thread ]; then export STOKER_TEST_WITHOUT_FORKS=1; fi
export OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1
preload="$(g++ -print-file-name=$runtime) $(g++ -print-file-name=libstdc++.so)"
# Under ASan all blocks are on the heap (core/block.h), so none grows by keeping its pages.
if [ "$1" = address ]; then export PYTEST_ADDOPTS="-k 'not test_a_spare_block_grows'"; fi
status=0
sanitized() { LD_PRELOAD=$preload "$out/bin/python" -m "$@" || status=1; }

sanitized pytest --quiet --timeout=3000 --numprocesses=auto --maxprocesses=4 \
  ${TESTS:-tests/core tests/ops tests/frontend/pillow tests/frontend/recording tests/frontend/tensors \
    tests/frontend/decoders tests/runtime/test_masks.py tests/cache/test_recorded.py \
    tests/cache/test_prefix.py tests/cache/test_seek_points.py}
for scenario in two_loaders one_and_64_threads; do
  sanitized tests.soak --scale 0.2 $scenario
done
for report in "$out"/report.*; do
  if [ -f "$report" ]; then cat "$report" && status=1; fi
done
exit $status
