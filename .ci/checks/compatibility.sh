#!/usr/bin/env bash
# Bora still has all that the last release promised: the Go library, the .proto files, routes,
# flags, config keys, metrics, and a checkpoint that it stored. .ci/release names that commit,
# which must be in the history. .ci/breaks has exactly the breaks since then that are meant.
set -euo pipefail
shopt -s inherit_errexit
export LC_ALL=C

version=v0.0.0-20261211212107-2c960c75c82f
apidiff=$BORA_TOOLS/apidiff-$version/apidiff
[ -x "$apidiff" ] || GOBIN=${apidiff%/*} go install "golang.org/x/exp/cmd/apidiff@$version"
# apidiff does not look into another package's types, and the library exposes all of package server.
library=(bora bora/server)

release=$(cat .ci/release)
scratch=$(mktemp -d)
server=
trap '[ -z "$server" ] || kill "$server" 2>/dev/null; rm -rf "$scratch"' EXIT
mkdir "$scratch/release"
git archive "$release" | tar -C "$scratch/release" -x

# apidiff gets the same flags as the build, so that each tree is compiled once.
printf '{"Replace": {"cmd/bora/zz_promises.go": "%s/command.go", "server/zz_promises.go": "%s/routes.go"}}' \
  "$PWD/.ci/promises" "$PWD/.ci/promises" >"$scratch/overlay.json"
export GOFLAGS="${GOFLAGS:-} -trimpath -tags=promises -overlay=$scratch/overlay.json"

# Serves the release's checkpoint with the binary $1, and prints the metrics page after one reply.
scrape() {
  local address=
  : >"$scratch/log"
  BORA_API_KEY='' "$1" serve --model "$scratch/stored" --threads 1 --http 127.0.0.1:0 --grpc 127.0.0.1:0 --grace 0s >>"$scratch/log" 2>&1 &
  server=$!
  until grep -q ' msg=ready ' "$scratch/log"; do
    kill -0 "$server" 2>/dev/null || { cat "$scratch/log" >&2 && exit 1; }
    sleep 0.1
  done
  address=$(sed -n 's/^listening: http=\([^ ]*\).*/\1/p' "$scratch/log")
  curl -fsS --noproxy '*' -o /dev/null "http://$address/v1/completions" -H 'Content-Type: application/json' -d '{"prompt": "The rays of", "best_of": 2}'
  curl -fsS --noproxy '*' "http://$address/metrics"
  kill "$server"
  wait "$server"
  server=
}

# Prints a line for each fact about the binary $1 and the source in $2, so that an addition changes none.
list_promises() {
  LIST_PROMISES=1 "$1"
  scrape "$1" >"$scratch/metrics"
  sed -nE 's/^# TYPE ((bora_|vllm:)[^ ]+) /metric \1 is a /p' "$scratch/metrics"
  awk -F '[{,]' '/^(bora_|vllm:)/ {
    for (i = 2; i <= NF; i++) if (match($i, /^[a-z_]+="/)) print "metric", $1, "has the label", substr($i, 1, RLENGTH - 2)
  }' "$scratch/metrics"
  # The source also has those that appear only with a GPU, an adapter or a scorer.
  grep -rhoE --include='*.go' --exclude='*_test.go' '"(bora_|vllm:)[a-z0-9_]+"' "$2/server/internal/gate" | sed 's/"\(.*\)"/metric \1/'
}

go -C "$scratch/release" build -o "$scratch/bora-released" ./cmd/bora
go build -o "$scratch/bora" ./cmd/bora
"$scratch/bora-released" quantize --profile q4 --calibrate off "$scratch/release/internal/testkit/testmodel/tiny-mistral" "$scratch/stored"
list_promises "$scratch/bora-released" "$scratch/release" >"$scratch/promised"
list_promises "$scratch/bora" . >"$scratch/kept"
for kind in 'bora serve --' 'config key ' 'submission key ' 'route of serve ' 'route of arena ' 'metric .* is a ' 'metric .* has the label ' 'metric [^ ]*$'; do
  grep -q "^$kind" "$scratch/promised" || { echo "The release's list has no line like '$kind'." >&2 && exit 1; }
done

{
  for package in "${library[@]}"; do
    (cd "$scratch/release" && "$apidiff" -w "$scratch/api" "$package")
    "$apidiff" -incompatible "$scratch/api" "$package" | sed "s,^- ,$package: ,"
  done
  comm -23 <(sort -u "$scratch/promised") <(sort -u "$scratch/kept") | sed 's/^/no longer true: /'
  buf breaking proto --against "$scratch/release/proto" || echo "buf breaking failed"
} >"$scratch/breaks"
if ! diff <(sed '/^#/d' .ci/breaks) "$scratch/breaks" >&2; then
  echo "The lines after > break what was written against $release, and those after < no longer do." >&2
  exit 1
fi
echo "$(sort -u "$scratch/promised" | wc -l) facts of $release were compared, besides the Go library and the .proto files."
