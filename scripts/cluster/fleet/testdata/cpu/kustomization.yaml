# Takes the place of deploy/kubernetes/gpu, to fit a fleet on a small node.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
images:
  - {name: bora, newName: localhost/bora, newTag: cpu}
patches:
  - target: {kind: Deployment, name: bora}
    patch: |
      # The node's DNS has no cache.
      - {op: replace, path: /spec/minReadySeconds, value: 2}
      - {op: replace, path: /spec/template/spec/containers/0/readinessProbe/periodSeconds, value: 1}
      - {op: remove, path: /spec/template/spec/containers/0/resources}
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --threads=1}
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --kv-tokens=65536}
  - target: {kind: Deployment, name: bora-proxy}
    patch: |
      - {op: remove, path: /spec/template/spec/initContainers/0/resources}
      - {op: remove, path: /spec/template/spec/containers/0/resources}
