# KServe's own downloader, with room for large models. An InferenceService gets it by
# storageContainerName; by the URI alone it may get KServe's default instead.
apiVersion: serving.kserve.io/v1alpha1
kind: ClusterStorageContainer
metadata:
  name: bora
spec:
  workloadType: initContainer
  supportedUriFormats:
    - prefix: hf://
    - prefix: s3://
    - prefix: gs://
  # This is merged into the container that KServe makes, so the image stays that of its release.
  container:
    name: storage-initializer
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
