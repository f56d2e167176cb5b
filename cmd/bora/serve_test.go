package main

import (
	"testing"
)

func TestAModuleNeedsANameOfItsOwn(t *testing.T) {
	serve := []string{"serve", "--model=org/base", "--http=127.0.0.1:0", "--grpc=127.0.0.1:0", "--lora-modules"}
	wantBoraToFail(t, "write NAME=SRC", append(serve, "./pirate")...)
	wantBoraToFail(t, "is a name of the base model", append(serve, "base=./pirate")...)
	wantBoraToFail(t, "is given twice", append(serve, "a=./pirate", "--lora-modules=a=./poet")...)
}

// The model does not exist, so the refusal has come before any loading.
func TestServeAndTheArenaSayHowToListenBeyondLoopback(t *testing.T) {
	t.Setenv("BORA_API_KEY", "")
	t.Setenv("XDG_DATA_HOME", t.TempDir())
	serve := []string{"serve", "--model=./missing", "--http=127.0.0.1:0", "--grpc=:0"}
	wantBoraToFail(t, "gRPC address :0, and there is no API key: set BORA_API_KEY or give --api-keys FILE; or give --no-auth", serve...)
	wantBoraToFail(t, "missing", append(serve, "--no-auth")...)
	wantBoraToFail(t, "--api-keys nowhere.yaml", append(serve, "--api-keys=nowhere.yaml")...)
	wantBoraToFail(t, "set BORA_API_KEY; or give --no-auth", "arena", "--http=:0")
}
