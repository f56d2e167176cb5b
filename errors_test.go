package bora_test

import (
	"context"
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"bora"
	"bora/internal/testkit/testmodel"
	"bora/internal/testkit/testmodel/randomlora"
	borav1 "bora/proto/bora/v1"
	"bora/server"
)

// fails returns a check that a call's error wraps the sentinel and no other, and has the words in its message.
func fails(t *testing.T, sentinel error, words string) func(any, error) {
	return func(_ any, err error) {
		t.Helper()
		if !errors.Is(err, sentinel) || !strings.Contains(err.Error(), words) {
			t.Errorf("got %v, want %q and the sentinel %q", err, words, sentinel)
		}
		for _, other := range []error{bora.ErrInvalid, bora.ErrOverloaded, bora.ErrUnavailable} {
			if !errors.Is(other, sentinel) && errors.Is(err, other) {
				t.Errorf("%v also wraps %q", err, other)
			}
		}
	}
}

func loopback() server.Config {
	return server.Config{HTTPAddr: "127.0.0.1:0", GRPCAddr: "127.0.0.1:0", Logger: quiet}
}

func TestOpensErrors(t *testing.T) {
	ctx, missing := t.Context(), filepath.Join(t.TempDir(), "missing")
	for words, options := range map[string]bora.Options{
		"q5":             {Profile: "q5"},
		"tpu":            {Device: "tpu"},
		"--threads":      {Threads: -1},
		"--kv-cache":     {KVCache: "int4"},
		"--max-context":  {MaxContext: 1},
		"--adapter-root": {AdapterAutoload: true},
		"--activations":  {GPU: bora.GPUOptions{Activations: 8}},
		missing:          {Config: missing},
	} {
		fails(t, bora.ErrInvalid, words)(bora.Open(ctx, checkpoint, options))
	}
	if _, err := bora.Open(ctx, checkpoint, bora.Options{Config: missing}); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the cause is lost from %v", err)
	}

	options, broken := bora.Options{Threads: 1, Logger: quiet}, t.TempDir()
	if err := errors.Join(os.CopyFS(broken, os.DirFS(checkpoint)), os.WriteFile(filepath.Join(broken, "config.json"), []byte("{"), 0o600)); err != nil {
		t.Fatal(err)
	}
	fails(t, bora.ErrUnavailable, missing)(bora.Open(ctx, missing, options))
	fails(t, bora.ErrUnavailable, "config.json")(bora.Open(ctx, broken, options))
	ended, cancel := context.WithCancel(ctx)
	cancel()
	fails(t, context.Canceled, "")(bora.Open(ended, checkpoint, options))
}

func TestCallsErrors(t *testing.T) {
	ctx, folder := t.Context(), t.TempDir()
	if err := randomlora.WriteTiny(folder, 4, 1); err != nil {
		t.Fatal(err)
	}
	model := open(t, checkpoint, bora.Options{LoRAModules: map[string]string{"tuned": folder}})
	hot := request("")
	hot.GenerationParams = &borav1.GenerationParams{Temperature: new(-1.0)}
	fails(t, bora.ErrInvalid, "")(model.Predict(ctx, nil))
	fails(t, bora.ErrInvalid, "temperature")(model.Predict(ctx, hot))
	fails(t, bora.ErrInvalid, `"other"`)(model.Predict(ctx, request("other")))
	fails(t, bora.ErrInvalid, "classifier")(model.Score(ctx, &borav1.ScoreRequest{Texts: []string{"a"}}))
	fails(t, os.ErrClosed, "")(model.Stream(ctx, request(""), func(*borav1.Delta) error { return os.ErrClosed }))

	ended, cancel := context.WithCancelCause(ctx)
	cancel(os.ErrClosed)
	fails(t, context.Canceled, "")(model.Predict(ended, request("")))
	late, stop := context.WithDeadline(ctx, time.Now())
	defer stop()
	fails(t, context.DeadlineExceeded, "")(model.Predict(late, request("tuned")))

	// A reply can be whole before its first delta is read, so these stream until a call fails.
	interrupted := func(ctx context.Context, interrupt func()) (reply *borav1.PredictResponse, err error) {
		for err == nil {
			reply, err = model.Stream(ctx, request(""), func(*borav1.Delta) error { interrupt(); return nil })
		}
		return reply, err
	}
	fails(t, context.Canceled, "")(interrupted(context.WithCancel(ctx)))
	fails(t, bora.ErrUnavailable, "")(interrupted(ctx, func() { model.Close() }))
	fails(t, bora.ErrUnavailable, "")(model.Predict(ctx, request("tuned")))
	fails(t, bora.ErrUnavailable, "")(model.Serve(loopback()))
}

func TestAFullQueueIsOverloaded(t *testing.T) {
	model := open(t, checkpoint, bora.Options{MaxQueue: 1, KVTokens: 256})
	ctx, stop := context.WithCancelCause(t.Context())
	defer stop(nil)
	var callers sync.WaitGroup
	for range 32 {
		callers.Go(func() {
			var err error
			for err == nil {
				_, err = model.Predict(ctx, request(""))
			}
			stop(err)
		})
	}
	callers.Wait()
	fails(t, bora.ErrOverloaded, "queue")(nil, context.Cause(ctx))
}

func TestAClassifiersAndAScorersErrors(t *testing.T) {
	ctx, classifier := t.Context(), open(t, testmodel.Fixture("mistral-classifier"), bora.Options{})
	fails(t, bora.ErrInvalid, "classifier")(classifier.Predict(ctx, request("")))
	fails(t, bora.ErrInvalid, "")(classifier.Score(ctx, nil))
	ports, err := classifier.Serve(loopback())
	if err != nil {
		t.Fatal(err)
	}
	defer func() {
		ended, cancel := context.WithCancel(ctx)
		cancel()
		if err := ports.Shutdown(ended); err != nil {
			t.Error(err)
		}
	}()
	model, ranked := open(t, checkpoint, bora.Options{RewardModel: "http://" + ports.HTTPAddr() + "/classify"}), request("")
	ranked.GenerationParams = &borav1.GenerationParams{BestOf: new(int32(2))}
	if _, err := model.Predict(ctx, ranked); err != nil {
		t.Fatal(err)
	}
	classifier.Close()
	fails(t, bora.ErrUnavailable, "")(classifier.Score(ctx, &borav1.ScoreRequest{Texts: []string{"a"}}))
	fails(t, bora.ErrUnavailable, "")(model.Predict(ctx, ranked))
}

func TestServesErrors(t *testing.T) {
	folder := t.TempDir()
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	if err = errors.Join(err, randomlora.WriteTiny(folder, 4, 1)); err != nil {
		t.Fatal(err)
	}
	defer taken.Close()
	model := open(t, checkpoint, bora.Options{LoRAModules: map[string]string{"tuned": folder}})
	for words, spoil := range map[string]func(*server.Config){
		`"tuned"`:      func(c *server.Config) { c.Names = []string{"tuned"} },
		"is empty":     func(c *server.Config) { c.GRPCAddr = "" },
		"missing port": func(c *server.Config) { c.HTTPAddr = "127.0.0.1" },
		"TLS":          func(c *server.Config) { c.TLSCert = "cert.pem" },
		"keys.yaml":    func(c *server.Config) { c.APIKeysFile = filepath.Join(folder, "keys.yaml") },
	} {
		config := loopback()
		spoil(&config)
		fails(t, bora.ErrInvalid, words)(model.Serve(config))
	}
	config := loopback()
	config.GRPCAddr = taken.Addr().String()
	_, err = model.Serve(config)
	if fails(t, bora.ErrUnavailable, "gRPC port")(nil, err); !errors.Is(err, syscall.EADDRINUSE) {
		t.Errorf("the cause is lost from %v", err)
	}
}
