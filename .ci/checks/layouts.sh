#!/usr/bin/env bash
# The emulator's tensor-core instructions must lay out their operands as CuTe says the card's do.
set -euo pipefail

prefix=$(scripts/install-cuda.sh 13.0)
make check-layouts CUDA_PREFIX="$prefix"
