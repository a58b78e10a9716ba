#!/bin/sh
# Installs the compiler and the headers of Python, libjpeg-turbo and libdeflate, if any is missing.
set -eu
python=${PYTHON:-python3}

if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
  echo "stoker needs Python 3.11 or later. Name one: make PYTHON=python3.12 ..." >&2
  exit 1
fi

compiles() {
  printf '#include <cstdio>\n#include <%s>\n' "$1" | ${CXX:-c++} -x c++ -fsyntax-only - 2>/dev/null
}
python_is_complete() {
  "$python" -c 'import ensurepip, os, sys, sysconfig
sys.exit(not os.path.exists(sysconfig.get_path("include") + "/Python.h"))' 2>/dev/null
}
as_root() {
  if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}
install() {
  if command -v apt-get >/dev/null; then
    python_is_complete || extra="python3-dev python3-venv"
    as_root apt-get update -qq &&
      as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq \
        g++ libjpeg-dev libdeflate-dev ${extra:-}
  elif command -v dnf >/dev/null; then
    as_root dnf install -y gcc-c++ libjpeg-turbo-devel python3-devel &&
      # Enterprise Linux has this one only in EPEL, and its absence must not stop the others.
      as_root dnf install -y libdeflate-devel
  elif command -v brew >/dev/null; then
    brew install jpeg-turbo libdeflate
  else
    return 1
  fi
}

if compiles jpeglib.h && compiles libdeflate.h && python_is_complete; then exit 0; fi
echo "Installing a C++ compiler and the headers of Python, libjpeg-turbo and libdeflate."
if install; then exit 0; fi
if compiles vector && python_is_complete; then
  compiles jpeglib.h ||
    echo "libjpeg-turbo's headers could not be installed. Pillow will decode progressive JPEG, more slowly." >&2
  compiles libdeflate.h ||
    echo "libdeflate's headers could not be installed. Pillow will decode PNG, more slowly." >&2
else
  echo "Install a C++20 compiler and Python's headers and venv module, then try again." >&2
  exit 1
fi
