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
