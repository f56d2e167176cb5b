#!/usr/bin/env bash
# The CPU image serves a request as its own user, without capabilities, on a read-only root.
set -euo pipefail
[ "$1" = run ] || exit 0

kubectl create --filename - <<END
apiVersion: v1
kind: Pod
metadata: {name: tiny}
spec:
  volumes: [{name: model, hostPath: {path: $PWD/internal/testkit/testmodel/tiny-mistral}}]
  containers:
    - name: bora
      image: localhost/bora:cpu
      env: [{name: BORA_API_KEY, value: the-key-of-this-check}]
      volumeMounts: [{name: model, mountPath: /mnt/models, readOnly: true}]
      readinessProbe: {httpGet: {path: /health, port: 8080}, periodSeconds: 1}
      securityContext: {runAsNonRoot: true, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}, seccompProfile: {type: RuntimeDefault}}
END
kubectl wait --for condition=Ready --timeout 120s pod/tiny
curl --silent --show-error --fail --oauth2-bearer the-key-of-this-check --json '{"prompt": "It was a", "max_tokens": 8}' \
  "http://$(kubectl get pod tiny --output 'jsonpath={.status.podIP}'):8080/v1/completions" | grep '"text":"[^"]'
kubectl delete pod tiny
