PROTO_OUT ?= .

.PHONY: proto

# Regenerates the committed Go code of the .proto files. Needs buf.
proto:
	buf generate proto --template proto/buf.gen.yaml --output $(PROTO_OUT)
