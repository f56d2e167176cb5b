#!/usr/bin/env bash
# The playground works in headless Chromium, against a real server.
set -euo pipefail

source .ci/browser.sh

make --no-print-directory bin/bora
"$python" scripts/pages/playground.py bin/bora internal/testkit/testmodel/tiny-mistral
