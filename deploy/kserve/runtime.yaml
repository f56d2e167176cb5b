apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: bora
spec:
  annotations:
    # For a Prometheus that finds pods by annotation.
    prometheus.io/scrape: "true"
    prometheus.io/port: "8080"
    prometheus.io/path: /metrics
    # Where a cluster turns this on, KServe replaces that port with its proxy's.
    serving.kserve.io/enable-prometheus-scraping: "false"
  supportedModelFormats:
    # Not auto-selected: only an InferenceService that names this runtime gets it.
    - name: huggingface
      version: "1"
  protocolVersions:
    - v1
    - v2
  containers:
    - name: kserve-container
      # Built from deploy/cuda.Dockerfile. Put in the name that you pushed it under.
      image: registry.example.com/bora:cuda
      # KServe appends an InferenceService's own args to these.
      args:
        - serve
        - --model
        - /mnt/models
        - --name
        - "{{.Name}}"
        - --http
        - 0.0.0.0:8080
      env:
        # Until this Secret exists, the pod waits, and `kubectl describe pod` says so.
        - name: BORA_API_KEY
          valueFrom:
            secretKeyRef:
              name: bora
              key: api-key
      # Knative allows one port. This one answers gRPC as well as HTTP.
      ports:
        - containerPort: 8080
          protocol: TCP
      # The port opens before the model is loaded, so KServe's default TCP probe would pass too early.
      readinessProbe:
        httpGet:
          path: /health
          port: 8080
        periodSeconds: 2
        timeoutSeconds: 2
        failureThreshold: 3
      livenessProbe:
        httpGet:
          path: /v2/health/live
          port: 8080
        periodSeconds: 10
        timeoutSeconds: 5
        failureThreshold: 6
      # Without this, the pod's status and KServe's would not have the error that ended the server.
      terminationMessagePolicy: FallbackToLogsOnError
      volumeMounts:
        # The tuner's timings and the driver's compiled code are cached here.
        - name: home
          mountPath: /home/bora
      securityContext:
        runAsNonRoot: true
        readOnlyRootFilesystem: true
        allowPrivilegeEscalation: false
        capabilities:
          drop:
            - ALL
        seccompProfile:
          type: RuntimeDefault
  volumes:
    - name: home
      emptyDir: {}
