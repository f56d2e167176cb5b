apiVersion: v1
kind: ConfigMap
metadata:
  name: mistral-nemo-12b-settings
data:
  # A window that moves in steps lets most turns find their history in the prefix cache.
  # The limit is half a step above the mean window, which is 1,280 tokens.
  settings.yaml: |
    generation_params:
      max_input_tokens: 1472
    formatter:
      truncate_step: 384
---
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: mistral-nemo-12b
  annotations:
    # Only Knative scales on concurrency. KServe still takes this older name for it.
    serving.kserve.io/deploymentMode: Serverless
    # The download counts toward this, and Knative's default is 10 minutes.
    serving.knative.dev/progress-deadline: 30m
    # Otherwise Knative aims at 70% of scaleTarget.
    autoscaling.knative.dev/target-utilization-percentage: "100"
spec:
  predictor:
    minReplicas: 1
    maxReplicas: 4
    scaleMetric: concurrency
    # A starting point: use the requests/s that `bora profile` finds at your latency, times that latency.
    scaleTarget: 24
    # Knative makes this the pod's grace period too, so it must outlast --grace.
    timeout: 90
    nodeSelector:
      nvidia.com/gpu.product: NVIDIA-L40S
    storageContainerName: bora
    volumes:
      - name: settings
        configMap:
          name: mistral-nemo-12b-settings
    model:
      runtime: bora
      modelFormat:
        name: huggingface
      storageUri: bora+hf://mistralai/Mistral-Nemo-Instruct-2407
      args:
        - --profile
        - q4
        - --grace
        - 30s
        - --config
        - /etc/bora/settings.yaml
      volumeMounts:
        - name: settings
          mountPath: /etc/bora
          readOnly: true
      # Half of the free memory becomes the prefix cache's host tier, which keeps idle chats. A
      # 1,280-token chat takes 109 MB at int8 KV, so this holds about 750. At 20 requests/s there
      # are 670 live chats, and the windows that they have left behind need room too.
      resources:
        requests:
          cpu: "4"
          memory: 160Gi
          nvidia.com/gpu: "1"
        limits:
          cpu: "8"
          memory: 160Gi
          nvidia.com/gpu: "1"
