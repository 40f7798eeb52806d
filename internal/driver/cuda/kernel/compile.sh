#!/bin/sh
# usage: compile.sh SOURCE PTX, with the nvcc 12.9 in $CUDA_HOME.
# A driver refuses PTX that claims to be newer than itself, so the claim is lowered
# to that of CUDA 11.4, and ptxas checks that it holds. The hint used_bytes_mask is newer.
set -eu
"$CUDA_HOME/bin/nvcc" -ptx -arch=compute_70 -fmad=false -Wno-deprecated-gpu-targets -ccbin g++ -o "$2" "$1"
sed -i -e '/^\/\//d' -e '/\/\/ .* inline asm/d' -e '/used_bytes_mask/d' -e '/^$/d' -e 's/^\.version .*/.version 7.4/' "$2"
# The name of a static function has hashes, one of which depends on the directory.
sed -i -E 's/_INTERNAL_[0-9a-f]{8}_([0-9]+_[a-z]+_cu)_[0-9a-f]{8}/_INTERNAL_00000000_\1_00000000/g' "$2"
"$CUDA_HOME/bin/ptxas" -arch=sm_70 -o /dev/null "$2"
