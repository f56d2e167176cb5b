# Run from the repository's root by `make proto`. go.mod pins both plugins.
version: v2
plugins:
  - local: [go, tool, protoc-gen-go]
    out: .
    opt: module=bora
  - local: [go, tool, protoc-gen-go-grpc]
    out: .
    opt: module=bora
