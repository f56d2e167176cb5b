# The gauges reach it through a custom metrics API, such as prometheus-adapter's. Without that API,
# the fleet stays at minReplicas.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: bora
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: bora}
  minReplicas: 3
  # At most the 128 slots of haproxy.cfg, less a rollout's surge and the canary.
  maxReplicas: 12
  # Whichever asks for more replicas wins.
  metrics:
    # A starting point: use the requests/s that `bora profile` finds at your latency, times that latency.
    - type: Pods
      pods:
        metric: {name: "vllm:num_requests_running"}
        target: {type: AverageValue, averageValue: "24"}
    # A replica whose pool is full runs no more requests, and only its queue grows.
    - type: Pods
      pods:
        metric: {name: "vllm:num_requests_waiting"}
        target: {type: AverageValue, averageValue: "4"}
  behavior:
    # A new replica takes minutes to load, and the queue stays long until then.
    scaleUp:
      stabilizationWindowSeconds: 60
      policies:
        - {type: Percent, value: 50, periodSeconds: 300}
    # A replica that ends takes its chats' cache with it.
    scaleDown:
      stabilizationWindowSeconds: 600
      policies:
        - {type: Pods, value: 1, periodSeconds: 120}
