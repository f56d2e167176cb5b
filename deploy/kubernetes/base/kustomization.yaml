apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - replicas.yaml
  - scaling.yaml
  - proxy.yaml
configMapGenerator:
  - name: bora-proxy
    files: [haproxy.cfg]
