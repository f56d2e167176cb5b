#!/usr/bin/env bash
# At four times its capacity, a server with a blend and a floor gives each request the scorers'
# winner or a documented refusal, and keeps within its memory. `make soak` is the long form.
set -euo pipefail

make --no-print-directory soak SOAK_FLAGS='--requests 4000 --bursts 2'
