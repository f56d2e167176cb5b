#!/usr/bin/env bash
# One server holds a base and three adapters, and gives peft's logprobs for each.
set -euo pipefail
source .ci/python.sh
source .ci/hub.sh

make --no-print-directory bin/bora
"$python" scripts/clients/adapters.py "$PWD/bin/bora" "$BORA_TEST_CHAT_MODEL"
