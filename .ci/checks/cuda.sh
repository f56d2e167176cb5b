#!/usr/bin/env bash
# Builds the CUDA back end with a real nvcc, and checks all that its compiled code shows without a
# card. CUDA_RELEASE=12.8 checks the other supported toolkit, in a tree with no build/cuda yet.
set -euo pipefail

source .ci/tools.sh
toolkit=$(cuda_toolkit)
export PATH=$PATH:$toolkit/bin CUDACXX=$toolkit/bin/nvcc
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# The container image's own command, which runs `make cuda` and then installs.
DESTDIR=$scratch sh -c "$(sed -n 's/^RUN \(make .*\)/\1/p' deploy/cuda.Dockerfile)" 2>&1 | tee "$scratch/build"
# ptxas only remarks on a serialized wgmma or an ignored setmaxnreg.
if grep "Potential Performance Loss" "$scratch/build"; then exit 1; fi

library=build/cuda/libbora_cuda.a
cuobjdump --list-ptx "$library" >"$scratch/ptx"
grep -q sm_90 "$scratch/ptx" || { echo "the library has no PTX for newer cards" >&2; exit 1; }
for architecture in sm_80 sm_89 sm_90; do
  # cuobjdump counts sm_90a as sm_90.
  cuobjdump --dump-sass --gpu-architecture "$architecture" "$library" |
    awk -v architecture="$architecture" -v wgmma=$((${architecture#sm_} == 90)) -f scripts/check-sass.awk
done

nvcc -std=c++20 -Ikernels/cuda/src kernels/cuda/src/hopper/launchcheck.cc "$library" -o "$scratch/launchcheck" \
  -Xlinker --wrap=cudaGetDriverEntryPoint,--wrap=cudaGetDriverEntryPointByVersion,--wrap=cudaLaunchKernelExC \
  -Xlinker --wrap=cudaMemsetAsync
"$scratch/launchcheck"

# go-nvml's link flags let any missing symbol pass, not only NVML's. One of libcuda's, which CUTLASS
# would call directly, would be missing even where the driver is installed.
ldd -r bin/bora-cuda >"$scratch/symbols" 2>&1 || true
if grep "undefined symbol" "$scratch/symbols" | grep -v "symbol: nvml"; then exit 1; fi

# On a machine without a driver the binary must start, and say what is missing.
if ! /sbin/ldconfig -p | grep libcuda.so.1 >/dev/null; then
  if timeout 60 bin/bora-cuda serve --device cuda --model internal/testkit/testmodel/tiny-mistral \
    --http 127.0.0.1:0 --grpc 127.0.0.1:0 >"$scratch/log" 2>&1 ||
    ! grep "no NVIDIA driver" "$scratch/log"; then
    cat "$scratch/log" >&2
    exit 1
  fi
  echo "SKIPPED: the tests that need a card, since this machine has no NVIDIA driver."
fi

make gpu-check GPU_CHECK_PACK="$scratch/gpu-check.tar.gz"

make test-cuda lint-cuda
