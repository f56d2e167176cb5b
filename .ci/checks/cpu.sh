#!/usr/bin/env bash
# The CPU back end where `make test` does not take it: built by clang, through
# SIMDe and a model of AMX, on arm64 under QEMU, and compiled for macOS.
set -euo pipefail

source .ci/tools.sh
install_once cpu-cross from_conda simde=0.8.2 gcc_impl_linux-aarch64=14 qemu-execve-aarch64 clang=19 llvm-tools=19
cross=$BORA_TOOLS/cpu-cross
# Zig's clang comes with the headers of macOS.
install_once zig from_conda zig=0.15
zig=$BORA_TOOLS/zig
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
clang="$cross/bin/clang --no-default-config"
sysroot=$cross/aarch64-conda-linux-gnu/sysroot

echo "x86-64, built by clang"
CC="$clang --target=x86_64-linux-gnu --sysroot=/" go test -c -o "$work/clang" ./kernels/cpu
"$work/clang"

echo "AVX-512 and AVX-VNNI through SIMDe, and AMX on its model"
CGO_CFLAGS="-DBORA_SIMDE -isystem $cross/include -mavx2 -mfma -mf16c -Wno-psabi" \
  go test -c -o "$work/simde" ./kernels/cpu
# Forcing a path makes the tests that take the default fail if it is missing.
BORA_CPU=amx "$work/simde" -test.skip '/(avx2|portable)'

echo "The model of AMX refuses what the processor would"
gcc -O1 -std=c11 -D_GNU_SOURCE -Wall -Werror -I kernels/cpu kernels/cpu/testdata/amx_faults.c -o "$work/faults"
"$work/faults"
# The model cannot see the assembly. Intel's manual puts the sums first, then the signed bytes.
echo 'void dot(void) { DOT_TILES(0, 1, 2); }' | gcc -include kernels/cpu/amx_instructions.h -c -x c - -o "$work/dot.o"
objdump -d -M intel "$work/dot.o" | grep -E 'tdpbsud +tmm0,tmm1,tmm2'

for pair in avx512:sapphirerapids avxvnni:alderlake; do
  echo "The inner loops of ${pair%:*}"
  gcc -O2 -std=c11 -D_GNU_SOURCE -S "kernels/cpu/${pair%:*}_amd64.c" -o "$work/loops.s"
  PATH=$cross/bin:$PATH scripts/measure/inner_loops.py "$work/loops.s" "${pair#*:}"
done

on_arm() {
  local core=$1
  shift
  "$cross/bin/qemu-execve-aarch64" -cpu "$core" -L "$sysroot" "$@"
}

# takes BINARY CORE PATH checks which path a core gets by default.
takes() {
  on_arm "$2" "$1" -test.run TestOpen -test.v | tee "$work/open"
  grep -q "the default path is $3\$" "$work/open"
}

export CGO_ENABLED=1 GOARCH=arm64
echo "arm64 under QEMU, built by GCC"
CC="$cross/bin/aarch64-conda-linux-gnu-gcc" go test -c -o "$work/arm64" ./kernels/cpu
takes "$work/arm64" neoverse-v1 i8mm
on_arm neoverse-v1 "$work/arm64" -test.skip '/(neon|portable)'
takes "$work/arm64" neoverse-n1 neon
on_arm neoverse-n1 "$work/arm64" -test.skip /portable
takes "$work/arm64" cortex-a72 portable
on_arm cortex-a72 "$work/arm64"

echo "arm64 under QEMU, built by clang"
arm_clang="$clang --target=aarch64-conda-linux-gnu --gcc-toolchain=$cross --sysroot=$sysroot"
CC=$arm_clang go test -c -o "$work/arm64" ./kernels/cpu
on_arm neoverse-v1 "$work/arm64" -test.run 'TileSizes|OtherHeadSizes|Exact' -test.skip /portable

for pair in neon:neoverse-n1 i8mm:neoverse-v1; do
  echo "The inner loops of ${pair%:*}"
  $arm_clang -O2 -std=c11 -Wall -Werror -S "kernels/cpu/${pair%:*}_arm64.c" -o "$work/loops.s"
  PATH=$cross/bin:$PATH scripts/measure/inner_loops.py "$work/loops.s" "${pair#*:}" neoverse-v2
done

echo "macOS, compiled but not linked"
GOOS=darwin CC="$zig/bin/zig cc -target aarch64-macos" go build ./kernels/cpu ./internal/checkpoint
