#!/usr/bin/env bash
# Models and adapters, saved in the many ways that transformers and peft can, give those libraries' logits.
set -euo pipefail
source .ci/python.sh

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
OMP_NUM_THREADS=1 "$python" scripts/reference/models/make_variants.py "$work"
BORA_TEST_VARIANTS=$work go test -count=1 -run '^TestVariants' ./internal/model
