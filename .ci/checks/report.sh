#!/usr/bin/env bash
# The profiler's report reads well in headless Chromium, on a phone too.
set -euo pipefail

source .ci/browser.sh
make --no-print-directory bin/bora
"$python" scripts/checks/report.py bin/bora
