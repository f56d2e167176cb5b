version: v2
lint:
  use:
    - STANDARD
  ignore_only:
    # The service is bora.v1.Inference, and its two Predict calls share a request.
    SERVICE_SUFFIX:
      - bora/v1
    RPC_REQUEST_RESPONSE_UNIQUE:
      - bora/v1
    RPC_REQUEST_STANDARD_NAME:
      - bora/v1
    # The Open Inference Protocol fixes its package's name.
    PACKAGE_VERSION_SUFFIX:
      - inference
breaking:
  use:
    - FILE
