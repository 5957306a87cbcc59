#!/bin/sh
# numba reads only a cache that it can also write, so the kernels compiled into the image are copied out.
set -eu
prefix=$(dirname "$(dirname "$0")")
mkdir -p "$NUMBA_CACHE_DIR"
cp -R "$prefix/kernels/." "$NUMBA_CACHE_DIR"
exec "$prefix/bin/calibwatch" "$@"
