#!/usr/bin/env bash
# The CPU paths that this machine may not be able to run itself: AVX-512 through
# SIMDe, and the portable path on arm64 under QEMU.
set -euo pipefail

cross=$BORA_TOOLS/cpu-cross
if [[ ! -x $cross/bin/qemu-execve-aarch64 ]]; then
  micromamba create --quiet --yes --prefix "$cross" --override-channels --channel conda-forge \
    simde=0.8.2 gcc_impl_linux-aarch64=14 qemu-execve-aarch64
fi
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

echo "AVX-512 through SIMDe"
CGO_CFLAGS="-DBORA_SIMDE -isystem $cross/include -mavx2 -mfma -mf16c -Wno-psabi" \
  go test -c -o "$work/simde" ./kernels/cpu
# Forcing the path makes the tests that take the default fail if it is missing.
BORA_CPU=avx512 "$work/simde" -test.skip '/(avx2|portable)'

echo "arm64 under QEMU"
CGO_ENABLED=1 GOARCH=arm64 CC="$cross/bin/aarch64-conda-linux-gnu-gcc" \
  go test -c -o "$work/arm64" ./kernels/cpu
"$cross/bin/qemu-execve-aarch64" -L "$cross/aarch64-conda-linux-gnu/sysroot" "$work/arm64"
