#!/usr/bin/env bash
# The playground works in headless Chromium, against a real server.
set -euo pipefail

if [ -z "${CHROMIUM:-}" ] && ! command -v chromium >/dev/null; then
  as_root=()
  [ "$(id -u)" = 0 ] || as_root=(sudo)
  "${as_root[@]}" apt-get update -q
  "${as_root[@]}" apt-get install -y -q --no-install-recommends chromium
fi

venv=$BORA_TOOLS/playwright
if [ ! -e "$venv/ready" ]; then
  python3 -m venv "$venv"
  "$venv/bin/pip" install --quiet playwright==1.66.1
  touch "$venv/ready"
fi

make --no-print-directory bin/bora
"$venv/bin/python" server/internal/playground/scripts/browser_check.py bin/bora internal/testmodel/tiny-mistral
