package server

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"

	"bora/internal/backend"
	"bora/internal/predict"
	"bora/internal/registry"
	"bora/internal/settings"
	"bora/internal/testkit/testmodel"
	"bora/server/internal/gate"
)

func TestACallThatIsPartlyAnsweredIsNotRefused(t *testing.T) {
	service, err := registry.Open(t.Context(), registry.Options{
		Model: testmodel.Dir(), MaxQueue: 1, SkipDeviceCheck: true,
		Backend: backend.Options{Device: "cpu", Threads: 1}, Logger: slog.New(slog.DiscardHandler),
	})
	must(t, err)
	defer service.Close()
	generate := func(ctx context.Context, candidates, tokens int) error {
		params := settings.Params{BestOf: &candidates, MaxOutputTokens: &tokens, IgnoreEOS: new(true)}
		_, err := service.Predict(ctx, &predict.Request{Input: predict.Input{Text: new("The")}, Params: params}, nil)
		return err
	}
	othersCtx, hangUp := context.WithCancel(t.Context())
	var others sync.WaitGroup
	defer others.Wait()
	defer hangUp()

	full := make(chan struct{})
	var refusals atomic.Int32
	must(t, gate.EachPrompt(t.Context(), 2, func(ctx context.Context, prompt int) error {
		if prompt == 1 {
			<-full
			err := generate(ctx, 1, 1)
			if errors.Is(err, predict.ErrOverloaded) {
				refusals.Add(1)
			}
			return err
		}
		defer close(full)
		err := generate(ctx, 1, 1)
		eventually(t, "an idle engine", func() bool { return service.Stats().Running == 0 })
		// Two of these cannot run at once, so the second fills the queue.
		for waiting := range 2 {
			others.Go(func() { _ = generate(othersCtx, 128, 2000) })
			eventually(t, "another client", func() bool { stats := service.Stats(); return stats.Running == 1 && stats.Waiting == waiting })
		}
		return err
	}))
	equal(t, refusals.Load(), 1)
}
