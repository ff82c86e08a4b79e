#!/usr/bin/env bash
# Runs clang-tidy on every C file and CUDA kernel, JOBS at a time:  tidy.sh JOBS
set -euo pipefail
cd "$(dirname "$0")/../.."

# The count of warnings that it hid in system headers is only noise.
exec 2> >(grep -v 'warnings\? generated' >&2)

# Its heap then takes half as many page faults.
export GLIBC_TUNABLES=glibc.malloc.hugetlb=1:glibc.malloc.top_pad=8388608

# One file to a run: folders have their own checks, and a run of several files mixes those up.
find cli examples server src tests tools -name '*.c' -o -name '*.cu' | while read -r file; do
    if grep -qF "\"file\": \"$PWD/$file\"" build/compile_commands.json; then echo "$file"; fi
done | xargs -P "$1" -n 1 clang-tidy --quiet -p build --extra-arg=-Wno-unused-command-line-argument

# The files that this machine's build leaves out.
if [ "$(uname -m)" = x86_64 ]; then
    clang-tidy --quiet src/backend/cpu/{neon,i8mm}/kernels.c -- --target=aarch64-linux-gnu \
        -march=armv8.2-a+dotprod+i8mm -isystem /usr/aarch64-linux-gnu/include -Iinclude -Isrc
fi
