#!/usr/bin/env bash
# One server holds the test checkpoint and three adapters. 3,000 battles, voted with
# known odds while the arena is killed, recover their order. Then Chromium votes.
set -euo pipefail

source .ci/browser.sh
make --no-print-directory bin/bora

XDG_DATA_HOME=$(mktemp -d)
export XDG_DATA_HOME BORA_API_KEY=arena-check
clean_up() {
  bin/bora submissions list | awk 'NR > 1 { print $1 }' | xargs -r bin/bora submissions teardown
  rm -rf "$XDG_DATA_HOME"
}
trap clean_up EXIT

scripts=scripts/arena
"$python" "$scripts/tournament.py" internal/testkit/testmodel/tiny-mistral
PYTHONPATH=$scripts "$python" scripts/pages/arena.py
