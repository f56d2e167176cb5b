apiVersion: apps/v1
kind: Deployment
metadata:
  name: bora
  labels: {app: bora}
spec:
  # scaling.yaml sets the number of replicas.
  selector:
    matchLabels: {app: bora, track: stable}
  strategy:
    rollingUpdate: {maxSurge: 10%, maxUnavailable: 0}
  # The proxy finds replicas by DNS, whose answers a cluster may cache for 30 s.
  minReadySeconds: 30
  progressDeadlineSeconds: 1800
  template:
    metadata:
      labels: {app: bora, track: stable}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8080"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # The preStop sleep, then --grace (30 s) and 2 s for the last replies.
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: bora
          image: bora
          args:
            - serve
            - --model=$(MODEL)
            - --name=chat
            - --config=/etc/bora/release/settings.yaml
            - --http=0.0.0.0:8080
            - --api-keys=/etc/bora/keys/keys.yaml
            - --adapter-root=/mnt/shared/adapters
            - --adapter-autoload
          env:
            - name: MODEL
              valueFrom:
                configMapKeyRef: {name: bora-release, key: MODEL}
          ports:
            - {name: http, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
          # This passes while the model loads, so no startup probe is needed.
          livenessProbe:
            httpGet: {path: /v2/health/live, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          # Services and the proxy go on sending to a pod for a moment after it is told to end.
          lifecycle:
            preStop:
              sleep: {seconds: 10}
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            requests: {cpu: "4", memory: 16Gi}
            limits: {memory: 16Gi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: release, mountPath: /etc/bora/release, readOnly: true}
            # A subPath here would keep changed keys from reaching the pod.
            - {name: keys, mountPath: /etc/bora/keys, readOnly: true}
            - {name: shared, mountPath: /mnt/shared, readOnly: true}
            - {name: home, mountPath: /home/bora}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: release, configMap: {name: bora-release}}
        - {name: keys, secret: {secretName: bora-keys}}
        - {name: shared, persistentVolumeClaim: {claimName: bora, readOnly: true}}
        # For downloads, the tuner's timings and the driver's compiled code.
        - {name: home, emptyDir: {}}
        # Adapters are copied through it.
        - {name: tmp, emptyDir: {}}
---
# The replicas' own addresses, for the proxy.
apiVersion: v1
kind: Service
metadata:
  name: bora-replicas
spec:
  clusterIP: None
  selector: {app: bora}
  ports:
    - {name: http, port: 8080}
---
# Passes the proxy by, so a chat does not keep to one replica.
apiVersion: v1
kind: Service
metadata:
  name: bora-direct
spec:
  selector: {app: bora}
  ports:
    - {name: http, port: 8080}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: bora
spec:
  selector:
    matchLabels: {app: bora, track: stable}
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
