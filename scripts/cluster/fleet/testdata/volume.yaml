apiVersion: v1
kind: PersistentVolume
metadata:
  name: bora
spec:
  claimRef: {namespace: bora, name: bora}
  accessModes: [ReadWriteMany]
  capacity: {storage: 200Gi}
  hostPath: {path: /var/lib/bora-shared}
