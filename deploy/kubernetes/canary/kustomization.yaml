# One more replica, like the fleet's but for its model.env and settings.yaml. The fleet's Services
# select it too, so it gets one replica's share of the conversations.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: bora
nameSuffix: -canary
resources:
  - ../stable
labels:
  - pairs: {track: canary}
    includeSelectors: true
replicas:
  - {name: bora, count: 1}
configMapGenerator:
  - name: bora-release
    behavior: replace
    envs: [model.env]
    files: [settings.yaml]
    options:
      labels: {app: bora}
patches:
  # Only the replicas' Deployment and its ConfigMap have this label.
  - target: {labelSelector: app!=bora}
    patch: |
      apiVersion: v1
      kind: Any
      metadata:
        name: any
      $patch: delete
