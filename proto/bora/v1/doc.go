// Package borav1 is the gRPC interface of Bora, generated from inference.proto
// by `make proto`. Clients are safe for concurrent use.
package borav1
