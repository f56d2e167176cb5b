#!/usr/bin/env bash
# The README's `make run` starts without a warning, answers its best-of-8 request and
# then ends cleanly, with the hub and without it.
set -euo pipefail

source .ci/hub.sh
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
git clone --quiet "file://$PWD" "$scratch/clone"
cd "$scratch/clone"
make --no-print-directory bin/bora
port=$(python3 -c 'import socket; s = socket.socket(); s.bind(("127.0.0.1", 0)); print(s.getsockname()[1])')
export BORA_HTTP=127.0.0.1:0 BORA_GRPC=127.0.0.1:$port

# Arguments: text that the output must hold, then variables to set.
expect() {
  : >"$scratch/log"
  env "${@:2}" scripts/run.sh >>"$scratch/log" 2>&1 &
  local script=$!
  until grep -q "Try this next" "$scratch/log"; do
    kill -0 "$script" || { cat "$scratch/log" >&2; return 1; }
    sleep 0.2
  done
  kill "$script"
  wait "$script"
  grep "$1" "$scratch/log"
  if grep -E 'level=(WARN|ERROR)|warning:' "$scratch/log" >&2; then
    return 1
  fi
  test "$(grep -cE '^ +[1-8] .*(stop|length)' "$scratch/log")" = 8
}

expect "Serving the small test checkpoint" HF_ENDPOINT=http://127.0.0.1:1 HF_HUB_CACHE="$scratch/empty"
if [ -n "$BORA_TEST_SMOLLM2" ]; then
  expect "architecture=LlamaForCausalLM"
fi
