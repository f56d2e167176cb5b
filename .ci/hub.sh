# shellcheck shell=bash
# Chooses the checks' models, since a mirror of the hub may carry only some. Any answer but a
# refusal counts as SmolLM2 being there, so that a broken network fails the checks.
#   BORA_TEST_SMOLLM2     SmolLM2-135M-Instruct, or empty: what needs that very model then skips
#   BORA_TEST_REAL_MODEL  the same, or else GPT-2
#   BORA_TEST_CHAT_MODEL  the same, or else the test checkpoint, which has a chat template

BORA_TEST_SMOLLM2=HuggingFaceTB/SmolLM2-135M-Instruct
hub_status=$(curl --silent --output /dev/null --write-out '%{http_code}' --max-time 60 \
  "${HF_ENDPOINT:-https://huggingface.co}/api/models/$BORA_TEST_SMOLLM2/revision/main" || true)
if [ "$hub_status" = 403 ] || [ "$hub_status" = 404 ]; then
  echo "SKIPPED: what needs $BORA_TEST_SMOLLM2, for which the hub answers $hub_status. Elsewhere another model stands in."
  BORA_TEST_SMOLLM2=
fi
export BORA_TEST_SMOLLM2
export BORA_TEST_REAL_MODEL=${BORA_TEST_SMOLLM2:-openai-community/gpt2}
export BORA_TEST_CHAT_MODEL=${BORA_TEST_SMOLLM2:-$PWD/internal/testkit/testmodel/tiny-mistral}
