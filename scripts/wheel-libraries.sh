#!/bin/sh
# Puts conda-forge's libjpeg-turbo and libdeflate, with their licences, in build/libraries.
# Unlike a system's own, they exist for every platform and run on old releases of each.
set -eu
cd "$(dirname "$0")/.."
prefix=$PWD/build/libraries
root=$PWD/build/libraries-root

rm -rf "$prefix" "$root"
CONDA_PKGS_DIRS=$root/pkgs micromamba create --quiet --yes --root-prefix "$root" --prefix "$prefix" \
  --override-channels --channel conda-forge --no-deps --always-copy libjpeg-turbo=3.2 libdeflate=1.26

for library in libjpeg-turbo libdeflate; do
  mkdir -p "$prefix/share/licenses/$library"
  find "$root/pkgs" -type f -path "*/$library-*/info/licenses/*" \
    -exec cp {} "$prefix/share/licenses/$library" \;
done
rm -rf "$root"
