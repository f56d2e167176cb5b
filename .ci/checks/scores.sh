#!/usr/bin/env bash
# A reward model's input has the ids that TRL trains on, /classify gives transformers'
# scores, and lm-evaluation-harness gets from Bora what it gets from transformers.
set -euo pipefail
source .ci/python.sh
source .ci/hub.sh

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export HF_DATASETS_CACHE=$scratch/datasets

"$python" scripts/reference/prompt/scoring.py "$scratch/scoring.jsonl"
diff "$scratch/scoring.jsonl" internal/prompt/testdata/scoring.jsonl

make --no-print-directory bin/bora
"$python" scripts/clients/scores.py "$PWD/bin/bora" "$BORA_TEST_REAL_MODEL"
