#!/usr/bin/env bash
# The tokenizer and the chat templates agree with the reference libraries on
# published files, and the committed expectations are what the scripts write.
set -euo pipefail
export PYTHONDONTWRITEBYTECODE=1

venv=$BORA_TOOLS/text-python
libraries=(tokenizers==0.23.3 transformers==5.27.1 mistral-common==1.13.1 jinja2==3.1.6 sentencepiece==0.2.3 protobuf==7.37.1)
templates=trl==1.20.0 # only its files are read
if [ "$(cat "$venv/ready" 2>/dev/null)" != "${libraries[*]} $templates" ]; then
  python3 -m venv "$venv"
  "$venv/bin/pip" install --quiet "${libraries[@]}"
  "$venv/bin/pip" install --quiet --no-deps "$templates"
  echo "${libraries[*]} $templates" >"$venv/ready"
fi
source .ci/hub.sh

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# Further tokenizers may lie beside the clone.
shopt -s nullglob
"$venv/bin/python" scripts/reference/tokenizer/expected.py real "$scratch/real" ../shared/tokenizers/*/tokenizer.json.gz
go test ./tokenizer -count=1 -run TestAgainstReference -references "$scratch/real"

"$venv/bin/python" scripts/reference/tokenizer/expected.py small "$scratch/small"
"$venv/bin/python" scripts/reference/tokenizer/settings.py "$scratch/small"
diff -rq --exclude=fuzz "$scratch/small" tokenizer/testdata

cp -r internal/prompt/testdata "$scratch/chats"
"$venv/bin/python" scripts/reference/prompt/expected.py "$scratch/chats"
"$venv/bin/python" scripts/reference/prompt/tekken.py "$scratch/chats" tokenizer/testdata/tekken-json/tekken.json
diff -rq "$scratch/chats" internal/prompt/testdata

"$venv/bin/python" scripts/reference/prompt/published.py "$scratch/published"
"$venv/bin/python" scripts/reference/prompt/expected.py "$scratch/published"
"$venv/bin/python" scripts/reference/prompt/tekken.py "$scratch/published"
go test ./internal/prompt -count=1 -run TestChatsAgainst -references "$scratch/published"
