#!/bin/sh
# Runs the core for arm64 under qemu-user. Needs Debian on x86-64.
#   arm64.sh check              compares its bytes with this machine's, for each set of kernels
#   arm64.sh count [JPEG...]    counts the instructions of each kernel, and of samples of the files
# COMPILERS is "gcc", "clang" or, by default, both.
set -eu
cd "$(dirname "$0")/.."
out=$PWD/build/arm64
# As in CMakeLists.txt. Without the first, arm64 would fuse multiplications and additions.
flags="-ffp-contract=off -fno-trapping-math -std=gnu++20 -O3 -DNDEBUG -Icore"
cross=aarch64-linux-gnu
compilers=${COMPILERS:-gcc clang}

install_tools() {
  [ "$(id -u)" = 0 ] || sudo=sudo
  ${sudo:-} apt-get update -qq
  ${sudo:-} env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
    ccache clang g++ g++-$cross qemu-user
}

# build FOLDER PROGRAM SOURCE...: compiles the sources and the core, without its bindings and
# libraries, with $compiler.
build() {
  folder=$out/$1 program=$2 objects=
  shift 2
  mkdir -p "$folder"
  for source in $(ls core/*.cpp | grep -v /bind) "$@"; do
    object=$folder/$(echo "$source" | tr / -).o
    ccache $compiler $flags -Wall -Wextra -Wshadow -Werror -c "$source" -o "$object"
    objects="$objects $object"
  done
  $compiler $linking $objects -o "$folder/$program"
}

# cross_build gcc|clang PROGRAM SOURCE...
cross_build() {
  echo "Compiling for arm64 with $1."
  [ "$1" = gcc ] && compiler=$cross-g++ || compiler="clang++ --target=$cross"
  linking=-static
  build "$@"
}

fail() {
  echo "$1" >&2
  status=1
}

# compare NAME COMMAND...: the command must print this machine's portable digests.
compare() {
  name=$1
  shift
  "$@" >"$out/digests.txt"
  if diff "$out/expected.txt" "$out/digests.txt"; then
    echo "$name: all $(wc -l <"$out/digests.txt") digests equal this machine's portable ones."
  else
    fail "$name (>) differs from this machine's portable kernels (<)."
  fi
}

# Keeps the names of functions in the namespaces neon and simd, as the linker spells them.
neon_functions() { grep -Eo '_ZZ?N6stoker4(neon|simd)\w*' | grep -v make_table | sort -u; }

# qemu logs each function that it translates, and so shows which of them ran.
check_arm64() {
  driver=$out/$1/driver
  [ "$(qemu-aarch64 "$driver" | head -1)" = neon ] || fail "NEON is not the default."
  for kernels in portable neon; do
    # This processor has ARMv8.0 and nothing newer.
    compare "arm64, $1, $kernels" qemu-aarch64 -cpu cortex-a53 -d in_asm -D "$out/log" "$driver" $kernels
    neon_functions <"$out/log" >"$out/ran-$kernels.txt"
  done
  [ ! -s "$out/ran-portable.txt" ] || fail "The portable kernels ran NEON functions."
  $cross-nm "$driver" | grep -i ' [tw] ' | neon_functions >"$out/compiled.txt"
  if [ -s "$out/compiled.txt" ] && diff "$out/compiled.txt" "$out/ran-neon.txt"; then
    echo "arm64, $1: all $(wc -l <"$out/compiled.txt") NEON functions ran."
  else
    fail "Some NEON functions (<) did not run. Add a case for them to tests/digests."
  fi
}

check() {
  echo "Compiling for this machine."
  compiler=g++ linking=
  build host driver tests/digests/*.cpp
  "$out/host/driver" portable >"$out/expected.txt"
  for kernels in $("$out/host/driver" | grep -v portable); do
    compare "This machine, $kernels" "$out/host/driver" "$kernels"
  done
  for cc in $compilers; do
    cross_build "$cc" driver tests/digests/*.cpp
    check_arm64 "$cc"
  done
}

count() {
  # qemu 9 changed the number of its plugin interface, though nothing that this plugin uses.
  qemu-aarch64 --version | grep -Eq 'version [78]\.' && version=1 || version=2
  g++ -std=c++20 -O2 -shared -fPIC -DPLUGIN_VERSION=$version tests/instructions/plugin.cpp \
    -o "$out/plugin.so"
  for cc in $compilers; do
    cross_build "$cc" workloads tests/instructions/workloads.cpp tests/digests/kernel_calls.cpp
    for kernels in portable neon; do
      qemu-aarch64 -cpu neoverse-n1 -plugin "$out/plugin.so" "$out/$cc/workloads" $kernels "$@" >"$out/counts"
      c++filt <"$out/counts" >"$out/$cc/$kernels.txt"
    done
    awk -f tests/instructions/table.awk "$out/$cc/portable.txt" "$out/$cc/neon.txt"
    echo "The counts by function are in build/arm64/$cc/portable.txt and neon.txt."
  done
}

for tool in ccache clang++ $cross-g++ qemu-aarch64; do
  command -v $tool >/dev/null || install_tools
done
mkdir -p "$out"
status=0
case ${1:-check} in
  check) check ;;
  count) shift && count "$@" ;;
  *) fail "Unknown command '$1': use check or count." ;;
esac
exit $status
