PROTO_OUT ?= .

.PHONY: proto soak

# Regenerates the committed Go code of the .proto files. Needs buf.
proto:
	buf generate proto --template proto/buf.gen.yaml --output $(PROTO_OUT)

# Overloads a real server on loopback for a few minutes. SOAK_FLAGS='--requests 2000' shortens it,
# and SOAK_FLAGS='--bursts 20' repeats each burst of the largest requests. '--slow 30' adds slow connections.
soak: bin/bora
	$(GO) run -trimpath ./server/internal/soak --bora bin/bora $(SOAK_FLAGS)
