#!/bin/sh
# Checks that the core gives the same bytes on arm64, under qemu-user, as with each set of this
# machine's kernels. Needs Debian on x86-64.
set -eu
cd "$(dirname "$0")/.."
out=$PWD/build/arm64
# As in CMakeLists.txt. Without the first, arm64 would fuse multiplications and additions.
flags="-ffp-contract=off -fno-trapping-math -std=gnu++20 -O3 -DNDEBUG -Icore"
flags="$flags -DSTOKER_HAS_JPEG"
cross=aarch64-linux-gnu

install_tools() {
  [ "$(id -u)" = 0 ] || sudo=sudo
  ${sudo:-} apt-get update -qq
  ${sudo:-} env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
    g++ g++-$cross qemu-user libjpeg-dev
}

# With package lists of its own, so that the system gains no second architecture.
fetch_libjpeg() (
  mkdir -p "$out/apt/partial"
  cd "$out/apt"
  set -- -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Dir::State::Lists="$PWD" \
    -o Dir::State::status=/dev/null -o Dir::Cache="$PWD" -o APT::Sandbox::User="$(id -un)"
  apt-get "$@" update
  apt-get "$@" download libjpeg62-turbo-dev
  dpkg -x libjpeg62-turbo-dev_*_arm64.deb "$out/libjpeg"
  rm -r "$out/apt"
)

# build NAME COMPILER [OPTION...]
build() {
  name=$1
  shift
  sources=$(ls core/*.cpp | grep -Ev '/(bind.*|job|mapping|memo|pool|store)\.cpp')
  echo "Compiling for $name."
  "$@" $flags -Wall -Wextra -Wshadow $sources tests/digests/*.cpp -ljpeg -o "$out/$name"
}

command -v $cross-g++ >/dev/null && command -v qemu-aarch64 >/dev/null || install_tools
[ -d "$out/libjpeg" ] || fetch_libjpeg
usr=$out/libjpeg/usr
build host g++
build arm64 $cross-g++ -static -isystem "$usr/include" -isystem "$usr/include/$cross" \
  -L"$usr/lib/$cross"

qemu-aarch64 "$out/arm64" portable >"$out/arm64.txt"
status=0
for kernels in $("$out/host"); do
  "$out/host" "$kernels" >"$out/$kernels.txt"
  if diff "$out/$kernels.txt" "$out/arm64.txt"; then
    echo "arm64 equals this machine's $kernels kernels in all $(wc -l <"$out/arm64.txt") checks."
  else
    echo "arm64 (>) differs from this machine's $kernels kernels (<)." >&2
    status=1
  fi
done
exit $status
