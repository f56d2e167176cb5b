GO ?= go
PREFIX ?= /usr/local
VERSION ?= $(shell git describe --always --dirty --abbrev=12 2>/dev/null || echo unknown)
GO_BUILD = $(GO) build -trimpath -ldflags '-X main.version=$(VERSION)'

.PHONY: all bin/bora run test lint fuzz clean

all: bin/bora

# Go decides what is stale, so binaries are phony.
bin/bora:
	$(GO_BUILD) -o $@ ./cmd/bora

# Each part of the project keeps its own targets.
include $(wildcard mk/*.mk)

run: bin/bora
	@exec scripts/run.sh

test:
	$(GO) test ./...
	@$(MAKE) --no-print-directory test-emulated

lint:
	scripts/lint.sh

fuzz:
	scripts/fuzz.sh

clean:
	rm -rf bin build dist
