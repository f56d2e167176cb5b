#!/usr/bin/env bash
# Rehearses the pack of `make gpu-check` on the emulator, so that no time on a card goes to a
# fault in the script.
set -euo pipefail

torch=$BORA_TOOLS/torch
if ! "$torch/bin/python" -m pip show --quiet transformers 2>/dev/null; then
  rm -rf "$torch"
  micromamba create --yes --quiet --prefix "$torch" --override-channels --channel conda-forge python=3.12 pytorch-cpu=2.13 pip
  "$torch/bin/python" -m pip install --quiet transformers==5.27.1
fi

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
make --no-print-directory gpu-check GPU_CHECK_BACKEND=emulated GPU_CHECK_PACK="$scratch/pack.tar.gz"
cd "$scratch"
tar xzf pack.tar.gz
rehearse() { "$torch/bin/python" gpu-check/gpu_check.py --tiny "$@"; }
# Prints one stage's status from a folder's results.
status() { python3 -c 'import json, sys; print(json.load(open(sys.argv[1]))["stages"][sys.argv[2]]["status"])' "$1/results.json" "$2"; }

OUT=whole rehearse --seconds 3000 || {
  cat whole/log.txt
  exit 1
}

echo "A stage that fails, or runs out of time, fails the run but does not end it:"
rehearse failing --device cuda:9 --stage kernels --stage memcheck && exit 1
test "$(status failing kernels) $(status failing memcheck)" = "failed skipped"
rehearse late --seconds 0.01 --stage kernels --stage products-none && exit 1
test "$(status late kernels), $(status late products-none)" = "timed out, timed out"
