GO ?= go
PREFIX ?= /usr/local
VERSION ?= $(shell git describe --always --dirty --abbrev=12 2>/dev/null || echo unknown)
GO_BUILD = $(GO) build -trimpath -ldflags '-X main.version=$(VERSION) $(GO_LINK_FLAGS)'
BUILD_JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
# A make that is parallel already shares its jobs with those that it starts.
IN_PARALLEL = $(if $(findstring --jobserver,$(MAKEFLAGS)),,-j$(BUILD_JOBS))
# -trimpath shares compiled packages with the build. `make lint` runs vet, which here would analyse every dependency again.
GO_TEST = $(GO) test -trimpath -vet=off

.PHONY: all bin/bora run test test-go lint fuzz clean

all: bin/bora

# Go decides what is stale, so binaries are phony.
bin/bora:
	$(GO_BUILD) -o $@ ./cmd/bora

# Each part of the project keeps its own targets.
include $(wildcard mk/*.mk)

run: bin/bora
	@exec scripts/run.sh

# The emulator takes one core, so its tests run beside the others.
test:
	@$(MAKE) --no-print-directory $(IN_PARALLEL) test-go test-emulated

test-go:
	$(GO_TEST) ./...

lint:
	scripts/lint.sh

fuzz:
	scripts/fuzz.sh

clean:
	rm -rf bin build dist
