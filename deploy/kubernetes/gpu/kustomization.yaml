# Gives each replica a card.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: bora
      spec:
        template:
          spec:
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: bora
                # Half of the free memory becomes the prefix cache's host tier, which keeps idle chats.
                resources:
                  requests: {memory: 96Gi}
                  limits: {memory: 96Gi, nvidia.com/gpu: "1"}
