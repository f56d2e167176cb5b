#!/usr/bin/env bash
# Real clients get the same seeded reply from `bora serve` over every protocol,
# and their typed replies and tool calls work.
set -euo pipefail
source .ci/hub.sh
source .ci/grpcurl.sh
source .ci/python.sh

make --no-print-directory bin/bora
"$python" scripts/clients/run.py "$PWD/bin/bora" "$BORA_TEST_CHAT_MODEL"
