#!/usr/bin/env bash
# The commands of docs/training.md work, the trainers see the ids that Bora serves, and Bora then
# scores as TRL does.
set -euo pipefail

source .ci/python.sh
make --no-print-directory bin/bora
"$python" scripts/checks/training.py docs/training.md bin/bora internal/testkit/testmodel/tiny-mistral \
  internal/prompt/testdata/templates/nemo.jinja
