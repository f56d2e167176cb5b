apiVersion: v1
kind: ConfigMap
metadata:
  name: mistral-small-24b-settings
data:
  # A window that moves in steps lets most turns find their history in the prefix cache.
  # The limit is half a step above the mean window, which is 1,024 tokens.
  settings.yaml: |
    generation_params:
      max_input_tokens: 1216
    formatter:
      truncate_step: 384
---
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: mistral-small-24b
  annotations:
    serving.kserve.io/deploymentMode: Standard
    # KServe's other autoscaler knows only CPU and memory, which say little of a GPU's load.
    serving.kserve.io/autoscalerClass: keda
spec:
  predictor:
    minReplicas: 1
    maxReplicas: 4
    autoScaling:
      metrics:
        - type: External
          external:
            metric:
              backend: prometheus
              # A Prometheus that scrapes the pods.
              serverAddress: http://prometheus-server.monitoring
              query: >-
                sum(vllm:num_requests_running{model_name="mistral-small-24b"}
                + vllm:num_requests_waiting{model_name="mistral-small-24b"})
            # Requests for each replica. A starting point: use the requests/s that `bora profile`
            # finds at your latency, times that latency.
            target:
              type: Value
              value: "16"
    # An update needs one spare card, and never has fewer replicas than the load asks for.
    deploymentStrategy:
      type: RollingUpdate
      rollingUpdate:
        maxSurge: 1
        maxUnavailable: 0
    # This must outlast preStop and then --grace.
    terminationGracePeriodSeconds: 60
    nodeSelector:
      nvidia.com/gpu.product: NVIDIA-A100-SXM4-80GB
    storageContainerName: bora
    volumes:
      - name: settings
        configMap:
          name: mistral-small-24b-settings
    model:
      runtime: bora
      modelFormat:
        name: huggingface
      storageUri: bora+hf://mistralai/Mistral-Small-24B-Instruct-2501
      args:
        - --profile
        - s0
        - --grace
        - 30s
        - --config
        - /etc/bora/settings.yaml
      # A deleted pod serves on until no node sends it new connections.
      lifecycle:
        preStop:
          sleep:
            seconds: 10
      volumeMounts:
        - name: settings
          mountPath: /etc/bora
          readOnly: true
      # Half of the free memory becomes the prefix cache's host tier, which keeps idle chats. A
      # 1,024-token chat takes 87 MB at int8 KV, so this holds about 550. At 13 requests/s there
      # are 440 live chats, and the windows that they have left behind need room too.
      resources:
        requests:
          cpu: "4"
          memory: 96Gi
          nvidia.com/gpu: "1"
        limits:
          cpu: "8"
          memory: 96Gi
          nvidia.com/gpu: "1"
