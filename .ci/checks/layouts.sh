#!/usr/bin/env bash
# The emulator's tensor-core instructions must lay out their operands as CuTe says the card's do.
set -euo pipefail

source .ci/tools.sh
prefix=$(cuda_toolkit)
make check-layouts CUDA_PREFIX="$prefix"
