# KServe's own downloader, with room for large models, and fetching only the files that Bora reads.
apiVersion: serving.kserve.io/v1alpha1
kind: ClusterStorageContainer
metadata:
  name: bora
spec:
  workloadType: initContainer
  # Any service in the cluster whose URI matches may get this container, even one that does not name it.
  # So it claims only URIs that are Bora's.
  supportedUriFormats:
    - prefix: bora+hf://
    - prefix: bora+s3://
    - prefix: bora+gs://
    # The folder in which `bora submit` stores a model.
    - regex: ^s3://.+/[a-z][a-z0-9-]*-(none|s0|q4)-[0-9a-f]{6}/$
  # This is merged into the container that KServe makes, so the image stays that of its release.
  container:
    name: storage-initializer
    # The image's entry point. KServe adds the URI, which loses its bora+ here, and the folder to fill.
    command:
      - sh
      - -c
      - exec /storage-initializer/scripts/initializer-entrypoint "${1#bora+}" "$2"
      - sh
    env:
      # The files that Bora reads. That leaves out, say, Mistral's second copy of the weights.
      - name: STORAGE_ALLOW_PATTERNS
        value: >-
          model.safetensors, model-*-of-*.safetensors, model.safetensors.index.json,
          config.json, generation_config.json, bora_config.json, bora_checksums.sfv,
          adapter_config.json, adapter_model.safetensors,
          tokenizer.json, tekken.json, tokenizer_config.json, special_tokens_map.json, added_tokens.json,
          chat_template.jinja, chat_template.json, additional_chat_templates/tool_use.jinja,
          vocab.json, merges.txt, tokenizer.model
      # KServe would turn this on, which enlarges the download's buffers.
      - name: HF_XET_HIGH_PERFORMANCE
        value: "0"
    # The default limit is 1Gi. A pod reserves the larger of this and the server's request, not their sum.
    resources:
      requests:
        cpu: "2"
        memory: 16Gi
      limits:
        cpu: "4"
        memory: 16Gi
    securityContext:
      runAsNonRoot: true
      allowPrivilegeEscalation: false
      capabilities:
        drop:
          - ALL
      seccompProfile:
        type: RuntimeDefault
