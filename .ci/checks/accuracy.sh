#!/usr/bin/env bash
# Real models from the hub agree with transformers, and the profiles keep their accuracy.
set -euo pipefail

source .ci/hub.sh

BORA_TEST_HUB=1 go test -count=1 -v -timeout 20m -run '^TestHub' ./internal/model
