apiVersion: apps/v1
kind: Deployment
metadata:
  name: bora-proxy
spec:
  replicas: 2
  selector:
    matchLabels: {app: bora-proxy}
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  template:
    metadata:
      labels: {app: bora-proxy}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8404"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 99
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: bora-proxy}
      # Both run haproxy.cfg, which says why there are two. The image's stop signal is SIGUSR1, on
      # which HAProxy finishes what it has.
      initContainers:
        # As a sidecar, it is ended only after the other, which sends to it.
        - name: long-bodies
          restartPolicy: Always
          image: haproxy
          command: [haproxy, -W, -db, -f, /etc/proxy/haproxy.cfg]
          env:
            - {name: LONG_BODIES, value: "1"}
            - &namespace
              name: NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
          readinessProbe:
            httpGet: {path: /ready, port: 8405}
            periodSeconds: 2
            timeoutSeconds: 5
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 2Gi}
          securityContext: &confined
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts: &mounts
            - {name: config, mountPath: /etc/proxy, readOnly: true}
      containers:
        - name: haproxy
          image: haproxy
          command: [haproxy, -W, -db, -f, /etc/proxy/haproxy.cfg]
          env:
            - *namespace
          ports:
            - {name: http, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /ready, port: 8404}
            periodSeconds: 2
            timeoutSeconds: 5
          lifecycle:
            preStop:
              sleep: {seconds: 10}
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 2Gi}
          securityContext: *confined
          volumeMounts: *mounts
      volumes:
        - {name: config, configMap: {name: bora-proxy}}
---
# What clients call, for HTTP/1.1, HTTP/2 and gRPC.
apiVersion: v1
kind: Service
metadata:
  name: bora
spec:
  selector: {app: bora-proxy}
  ports:
    - {name: http, port: 8080}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: bora-proxy
spec:
  selector:
    matchLabels: {app: bora-proxy}
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
