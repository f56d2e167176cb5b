# Applied once. It is in no kustomization, so that `kubectl delete -k` never takes the models with it.
apiVersion: v1
kind: Namespace
metadata:
  name: bora
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
# The folders models/ and adapters/, which every replica reads.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: bora
  namespace: bora
spec:
  # Add a storageClassName if the default class cannot be mounted on several nodes.
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 200Gi
