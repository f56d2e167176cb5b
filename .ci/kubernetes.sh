# shellcheck shell=bash
# Sourced by checks whose tests use internal/testkit/kubetest: puts Kubernetes' programs on the PATH, and
# names the folder of KServe's schemas in BORA_KSERVE_SCHEMAS. With that set, no such test skips.

# shellcheck source=scripts/cluster/programs.sh
source scripts/cluster/programs.sh

if [ -z "${BORA_KSERVE_SCHEMAS:-}" ] && [ -d ../shared/kserve ]; then
  BORA_KSERVE_SCHEMAS=$PWD/../shared/kserve
elif [ -z "${BORA_KSERVE_SCHEMAS:-}" ]; then
  BORA_KSERVE_SCHEMAS=$BORA_TOOLS/kserve
  mkdir -p "$BORA_KSERVE_SCHEMAS"
  for kind in servingruntimes inferenceservices; do
    [ ! -e "$BORA_KSERVE_SCHEMAS/$kind.crd.yaml.gz" ] || continue
    curl --silent --show-error --fail --location --output "$BORA_KSERVE_SCHEMAS/$kind.crd.yaml" \
      "https://raw.githubusercontent.com/kserve/kserve/aaac4e294dae2c7b1aa1886447793f3aa1c30912/config/crd/full/serving.kserve.io_$kind.yaml"
    gzip "$BORA_KSERVE_SCHEMAS/$kind.crd.yaml"
  done
fi
export BORA_KSERVE_SCHEMAS
