#!/usr/bin/env bash
# Real clients get the same seeded reply from `bora serve` over every protocol,
# and their typed replies and tool calls work.
set -euo pipefail
source .ci/hub.sh
source .ci/grpcurl.sh

requirements=scripts/clients/requirements.txt
clients=$BORA_TOOLS/clients
if ! cmp -s "$requirements" "$clients/requirements.txt"; then
  python3 -m venv "$clients"
  "$clients/bin/python" -m pip install --quiet --no-compile --requirement "$requirements"
  cp "$requirements" "$clients"
fi

make --no-print-directory bin/bora
"$clients/bin/python" scripts/clients/run.py "$PWD/bin/bora" "$BORA_TEST_CHAT_MODEL"
