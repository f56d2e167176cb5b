#!/usr/bin/env bash
# Two submissions of a real model (s0 and q4) go through every stage, one of them
# killed on the way, and are rated and torn down.
set -euo pipefail

source .ci/hub.sh
BORA_TEST_SUBMIT_MODEL=$BORA_TEST_CHAT_MODEL \
  go test -count=1 -v -run '^TestSubmitFromStartToTeardown$' ./cmd/bora
