#!/bin/sh
# Installs FFCV into build/ffcv, where the benchmark looks for it. Needs Debian or Ubuntu.
set -eu
cd "$(dirname "$0")/.."
home=build/ffcv

if ! pkg-config --exists opencv4 libturbojpeg 2>/dev/null; then
  [ "$(id -u)" = 0 ] || sudo=sudo
  ${sudo:-} apt-get update -qq
  ${sudo:-} env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
    libopencv-dev libturbojpeg0-dev pkg-config
fi

packages_of() {
  "$1/bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))'
}

.venv/bin/python -m venv "$home"
# torch takes gigabytes, so the project's own is borrowed, and NumPy and OpenCV with it.
packages_of .venv >"$(packages_of "$home")/borrowed.pth"
"$home/bin/pip" install --quiet --upgrade setuptools wheel numba assertpy fastargs terminaltables
"$home/bin/pip" install --quiet --no-deps --no-build-isolation ffcv==1.0.2 pytorch-pfn-extras
"$home/bin/python" -c 'import ffcv'
