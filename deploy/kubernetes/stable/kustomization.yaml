# The fleet. What it serves is in model.env and settings.yaml.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: bora
resources:
  - ../base
components:
  - ../gpu
images:
  # Built from deploy/cuda.Dockerfile. Put in the name that you pushed it under.
  - {name: bora, newName: registry.example.com/bora, newTag: cuda}
  - {name: haproxy, newTag: "3.0"}
# Its name ends in a hash of its contents, so a change rolls the replicas, and can be undone.
configMapGenerator:
  - name: bora-release
    envs: [model.env]
    files: [settings.yaml]
