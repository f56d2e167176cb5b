#!/usr/bin/env bash
# Outside the checkout, a clone's `make install` and its `make dist` tarball both name their commit,
# and rank 8 replies to a conversation with a reward model.
set -euo pipefail

scratch=$(mktemp -d)
trap 'jobs -p | xargs -r kill; wait; rm -rf "$scratch"' EXIT
git clone --quiet "file://$PWD" "$scratch/clone"
commit=$(git -C "$scratch/clone" rev-parse --short=12 HEAD)

(
  cd "$scratch/clone"
  make install PREFIX="$scratch/prefix"
  make dist
  tar -C "$scratch" -xzf dist/bora-*.tar.gz
)
rm -rf "$scratch/clone"

cp -R internal/testkit/testmodel/tiny-mistral "$scratch/model"
cp -R internal/testkit/testmodel/fixtures/gpt2-classifier "$scratch/reward"
cat >"$scratch/in.jsonl" <<'JSON'
{"memory": "A ferry pilot.", "bot_name": "Ann", "user_name": "Bo", "chat_history": [{"sender": "Bo", "message": "Wait!"}], "generation_params": {"best_of": 8, "max_output_tokens": 16, "temperature": 1, "seed": 1}}
JSON

rank_a_conversation() {
  local port server
  read -r port < <(python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
  env -C "$scratch" -i HOME="$scratch" "$1" serve --model model --reward-model reward --threads 1 \
    --http 127.0.0.1:0 --grpc "127.0.0.1:$port" &
  server=$!
  env -C "$scratch" -i "$1" predict --addr "127.0.0.1:$port" --wait 1m "It was a"
  env -C "$scratch" -i "$1" batch --addr "127.0.0.1:$port" --input in.jsonl --output out.jsonl
  kill "$server"
  wait "$server"
  python3 - "$scratch/out.jsonl" <<'PYTHON'
import json, sys
reply = json.load(open(sys.argv[1]))
best = max(reply["candidates"], key=lambda candidate: candidate["score"])
assert reply["model_input"].endswith("Bo: Wait!\nAnn:"), reply
assert reply["ranked_by"] == "classifier" and not reply.get("ranking_fallback"), reply
assert len({candidate["score"] for candidate in reply["candidates"]}) == 8 and reply["text"] == best["text"] != "", reply
PYTHON
  rm "$scratch/out.jsonl"
}

for binary in "$scratch"/prefix/bin/bora "$scratch"/bora-*/bin/bora; do
  "$binary" --version | grep "$commit"
  rank_a_conversation "$binary"
done
