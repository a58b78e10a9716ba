#!/bin/sh
# Cross-compiles the core and its bindings through CMakeLists.txt, with warnings as errors.
#   cross.sh macos      for arm64 and x86-64; nothing is run
#   cross.sh windows    for x86-64; the digest driver and the module then run under Wine
# Needs Debian on x86-64, and micromamba for the other systems' Python and libraries.
set -eu
cd "$(dirname "$0")/.."
out=$PWD/build/cross
tools=$out/tools
python=${PYTHON:-python3}
# As in Microsoft's library, an array's iterator is then no pointer, and few headers come unasked.
strict="-D_LIBCPP_ABI_USE_WRAP_ITER_IN_STD_ARRAY -D_LIBCPP_REMOVE_TRANSITIVE_INCLUDES"
export PATH="$tools/bin:$PATH"

install_tools() {
  command -v micromamba >/dev/null || {
    echo "Install micromamba, which fetches the other systems' libraries, then try again." >&2
    exit 1
  }
  [ ! -f "$tools/installed" ] || return 0
  "$python" -m venv "$tools"
  "$tools/bin/pip" install --quiet --no-compile -r requirements-build.txt ziglang==0.17.1
  touch "$tools/installed"
}

install_wine() {
  [ "$(id -u)" = 0 ] || sudo=sudo
  ${sudo:-} apt-get update -qq
  ${sudo:-} env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
    wine wine64 g++ libjpeg-dev libdeflate-dev
}

# build FOLDER [CMAKE OPTION...]
build() {
  folder=$1
  shift
  cmake -S . -B "$folder" -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=Release \
    -DSTOKER_WERROR=ON -DSTOKER_DIGESTS=ON -DPython_EXECUTABLE="$tools/bin/python" \
    -Dnanobind_DIR="$("$tools/bin/python" -m nanobind --cmake_dir)" "$@"
  # Otherwise a library that was not found would leave its code unchecked.
  for library in JPEG PNG; do
    grep -q "STOKER_HAS_$library" "$folder/build.ninja" || {
      echo "$folder was configured without the library for $library." >&2
      exit 1
    }
  done
  cmake --build "$folder"
}

# wrap FILE ZIG-COMMAND: CMake wants each tool to be one program. Zig builds its C++ library anew
# for each level of optimisation and of stripping, so all commands get the same. Its linker knows
# neither bundles nor nanobind's list of the symbols that Python provides.
wrap() {
  cat >"$1" <<END
#!/bin/sh
for option; do
  shift
  case \$option in
    -Wl,-S | -Wl,-x) continue ;;
    -bundle) option=-shared ;;
    -Wl,@*) option=-Wl,-undefined,dynamic_lookup ;;
  esac
  set -- "\$@" "\$option"
done
exec "$zig" $2 "\$@"
END
  chmod +x "$1"
}

# cross_build CONDA-PLATFORM ZIG-TARGET [CMAKE OPTION...]
cross_build() {
  home=$out/$1 target=$2
  echo "Compiling for $target."
  [ -d "$home/root" ] || micromamba create --quiet --yes --prefix "$home/root" --platform "$1" \
    --override-channels --channel conda-forge "python=$version" libjpeg-turbo libdeflate
  shift 2
  for tool in cc c++; do wrap "$home/$tool" "$tool -target $target -O2 -g0 $strict"; done
  for tool in ar ranlib; do wrap "$home/$tool" $tool; done
  # Threads get small stacks on both systems: 512 KiB on macOS.
  build "$home/build" -DCMAKE_C_COMPILER="$home/cc" -DCMAKE_CXX_COMPILER="$home/c++" \
    -DCMAKE_AR="$home/ar" -DCMAKE_RANLIB="$home/ranlib" -DCMAKE_LINK_DEPENDS_USE_LINKER=OFF \
    -DCMAKE_CXX_FLAGS="-Wframe-larger-than=262144" -DCMAKE_FIND_ROOT_PATH="$home/root" \
    -DCMAKE_FIND_ROOT_PATH_MODE_INCLUDE=ONLY -DCMAKE_FIND_ROOT_PATH_MODE_LIBRARY=ONLY \
    -DCMAKE_PREFIX_PATH="/;/Library" "$@"
}

macos() {
  for pair in osx-arm64:aarch64 osx-64:x86_64; do
    platform=${pair%:*}
    cross_build "$platform" "${pair#*:}-macos.11.0" -DCMAKE_SYSTEM_NAME=Darwin \
      -DCMAKE_INSTALL_NAME_TOOL=/bin/true -DCMAKE_CXX_FLAGS_RELEASE=-DNDEBUG -DNB_SUFFIX=.so \
      -DPython_INCLUDE_DIR="$out/$platform/root/include/python$version"
  done
  echo "The module and the digest driver compile and link for both. Neither has been run."
}

# compare NAME PROGRAM [ARGUMENT...]: under Wine, it must print what is in expected.txt.
compare() {
  name=$1
  shift
  # Under Wine, Python does not start if its output goes straight to a file.
  { wine "$@" </dev/null || echo "exit status $?"; } 2>&1 | tr -d '\r' >"$out/digests.txt"
  diff "$out/expected.txt" "$out/digests.txt"
  echo "Wine, $name: all $(wc -l <"$out/digests.txt") digests equal this machine's."
}

windows() {
  command -v wine >/dev/null || install_wine
  root=$out/win-64/root
  cross_build win-64 x86_64-windows-gnu -DCMAKE_SYSTEM_NAME=Windows \
    -DNB_SUFFIX=.pyd -DPython_INCLUDE_DIR="$root/include" \
    -DPython_LIBRARY="$root/libs/python$digits.lib"
  echo "Compiling for this machine."
  build "$out/host"

  # Wine turns names into the locale's encoding.
  export WINEPREFIX="$out/wine" WINEDEBUG=-all WINEPATH="$root/Library/bin" LC_ALL=C.UTF-8
  native=$out/host/tests/digests/digests
  foreign=$out/win-64/build/tests/digests/digests.exe
  [ "$(wine "$foreign" | tr -d '\r')" = "$("$native")" ] || {
    echo "Under Wine, the core does not offer the kernels that it offers here." >&2
    exit 1
  }
  for kernels in $("$native"); do
    "$native" "$kernels" >"$out/expected.txt"
    compare "$kernels kernels" "$foreign" "$kernels"
  done

  for kind in jpeg png; do python fuzz/seeds.py $kind "$out/images" 2>/dev/null; done
  python tests/digests/module.py "$out/host" "$out/images" >"$out/expected.txt"
  # Python looks for a module's libraries beside it, and not on the path.
  cp "$root"/Library/bin/jpeg*.dll "$root/Library/bin/deflate.dll" "$out/win-64/build"
  compare "the module" "$root/python.exe" tests/digests/module.py "$out/win-64/build" "$out/images"
}

case ${1:-} in
  macos | windows) ;;
  *) echo "usage: scripts/cross.sh macos|windows" >&2 && exit 2 ;;
esac
install_tools
zig=$("$tools/bin/python" -c 'import ziglang; print(ziglang.__path__[0])')/zig
version=$("$tools/bin/python" -c 'import sys; print("%d.%d" % sys.version_info[:2])')
digits=$(echo "$version" | tr -d .)
"$1"
