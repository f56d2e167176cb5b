#!/usr/bin/env bash
# The tokenizer and the chat templates agree with the reference libraries on
# published files, and the committed expectations are what the scripts write.
set -euo pipefail
source .ci/python.sh
source .ci/hub.sh

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# Further tokenizers may lie beside the clone.
shopt -s nullglob
"$python" scripts/reference/tokenizer/expected.py real "$scratch/real" ../shared/tokenizers/*/tokenizer.json.gz
go test ./tokenizer -count=1 -run TestAgainstReference -references "$scratch/real"

"$python" scripts/reference/tokenizer/expected.py small "$scratch/small"
"$python" scripts/reference/tokenizer/settings.py "$scratch/small"
diff -rq --exclude=fuzz "$scratch/small" tokenizer/testdata

cp -r internal/prompt/testdata "$scratch/chats"
"$python" scripts/reference/prompt/expected.py "$scratch/chats"
"$python" scripts/reference/prompt/tekken.py "$scratch/chats" tokenizer/testdata/tekken-json/tekken.json
diff -rq "$scratch/chats" internal/prompt/testdata

"$python" scripts/reference/prompt/published.py "$scratch/published"
"$python" scripts/reference/prompt/expected.py "$scratch/published"
"$python" scripts/reference/prompt/tekken.py "$scratch/published"
go test ./internal/prompt -count=1 -run TestChatsAgainst -references "$scratch/published"
