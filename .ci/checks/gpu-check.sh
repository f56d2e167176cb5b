#!/usr/bin/env bash
# Rehearses the pack of `make gpu-check` on the emulator, so that no time on a card goes to a
# fault in the script.
set -euo pipefail

source .ci/python.sh

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
make --no-print-directory gpu-check GPU_CHECK_BACKEND=emulated GPU_CHECK_PACK="$scratch/pack.tar.gz"
cd "$scratch"
tar xzf pack.tar.gz
rehearse() { "$python" gpu-check/gpu_check.py --tiny "$@"; }
# Prints what a file of results has under the keys that follow, starting with a stage's name.
result() {
  python3 -c 'import functools, json, sys; print(functools.reduce(dict.__getitem__, sys.argv[2:], json.load(open(sys.argv[1]))["stages"]))' "$@"
}
status() { result "$1/results.json" "$2" status; }

for run in 1 2 3; do
  OUT=whole rehearse --run $run --seconds 3000 || {
    cat whole/log-$run.txt
    exit 1
  }
done
test "$(result whole/results-2.json products-q4 doctor passed)" = True
for feature in levelling int8-kv wgmma int8-copy 16-bit graphs; do
  for side in on off; do
    result whole/results-1.json compare-$feature comparison $side | grep -q '^[0-9]'
  done
done
for model in 24b 12b; do
  result whole/results-3.json live-$model-tier-on hit_tokens_total host | grep -q '^[1-9]'
  result whole/results-3.json live-$model-tier-off hit_tokens_total host | grep -q '^0'
done

echo "A stage that fails, or runs out of time, fails the run but does not end it:"
rehearse failing --device cuda:9 --stage kernels --stage memcheck && exit 1
test "$(status failing kernels) $(status failing memcheck)" = "failed skipped"
rehearse late --seconds 0.01 --stage kernels --stage products-none && exit 1
test "$(status late kernels), $(status late products-none)" = "timed out, timed out"
