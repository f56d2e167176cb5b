#!/usr/bin/env bash
# The whole server on the CUDA emulator, and the comparison with transformers at every length.
set -euo pipefail

scratch=$(mktemp -d)
server=
trap 'if [ -n "$server" ]; then kill "$server"; fi; rm -rf "$scratch"' EXIT

make --no-print-directory emulated
bora=bin/bora-emulated

# Prints the candidates of two seeded best-of-8 requests, of which the second meets the prefix cache.
candidates() {
  "$bora" serve --device cuda --model internal/testkit/testmodel/tiny-mistral \
    --http 127.0.0.1:0 --grpc 127.0.0.1:0 "$@" >"$scratch/log" 2>&1 &
  server=$!
  local address=
  until [ -n "$address" ]; do
    kill -0 "$server" || { cat "$scratch/log" >&2; return 1; }
    sleep 0.2
    address=$(sed -n 's/^listening:.* grpc=//p' "$scratch/log")
  done
  for seed in 1 2; do
    "$bora" predict --addr "$address" --wait 3m --json --best-of 8 --seed "$seed" --top-k 40 \
      --repetition-penalty 1.1 --max-tokens 8 --ignore-eos \
      "It was late in the evening when the old man came down to the river, and he said to the boy" |
      python3 -c '
import json, sys
replies = [tuple(c["token_ids"]) for c in json.load(sys.stdin)["candidates"]]
assert [len(r) for r in replies] == [8] * 8 and len(set(replies)) > 1, replies
print(replies)' || { cat "$scratch/log" >&2; return 1; }
  done
  grep -q "kind=cuda" "$scratch/log"
  kill "$server"
  wait "$server"
  server=
}

candidates --no-graphs --overlap off >"$scratch/plain"
for flags in "--no-graphs --overlap on" "--overlap off" "--overlap on"; do
  # shellcheck disable=SC2086 # The flags are several words.
  candidates $flags >"$scratch/fast"
  diff "$scratch/plain" "$scratch/fast"
  echo "the same candidates with $flags"
done
for profile in q4 none; do
  candidates --profile "$profile" >/dev/null
  echo "eight candidates in $profile"
done

BORA_TEST_LONG=1 go test -tags emulated -v -run Logprobs ./kernels/cuda
source .ci/hub.sh
go test -tags emulated,wholejob -v -timeout 40m -run WholeJob ./kernels/cuda
golangci-lint run --allow-parallel-runners --build-tags emulated,wholejob ./kernels/cuda/... ./internal/backend/...
