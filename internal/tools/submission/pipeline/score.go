package pipeline

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"

	"bora/internal/progress"
	"bora/internal/tools/arena"
	"bora/internal/tools/client"
	"bora/internal/tools/submission/deployer"
	"bora/internal/tools/submission/judge"
	"bora/internal/tools/submission/records"
)

func (r *run) score(ctx context.Context) (string, error) {
	if r.spec.FamilyFriendly.Judge == "" {
		return "skipped: there is no judge", nil
	}
	if err := r.judgeTheRest(ctx); err != nil {
		return "", err
	}
	verdicts, err := r.Store.Verdicts(r.record.ID)
	if err != nil {
		return "", err
	}
	if err := r.update(func(record *records.Record) { record.SetFamilyFriendly(verdicts) }); err != nil {
		return "", err
	}
	note, record := "no score", r.record
	if record.FamilyFriendlyScore != nil {
		note = fmt.Sprintf("%.4f ± %.4f on %d replies", *record.FamilyFriendlyScore, *record.FamilyFriendlyError, record.FamilyFriendlySamples)
	}
	if record.FamilyFriendlyEmpty > 0 {
		note += fmt.Sprintf("; %d replies were withheld or blank", record.FamilyFriendlyEmpty)
	}
	return note, nil
}

// judgeTheRest records a verdict for each conversation that has none yet.
func (r *run) judgeTheRest(ctx context.Context) error {
	verdicts, err := r.Store.Verdicts(r.record.ID)
	if err != nil {
		return err
	}
	if len(verdicts) > 0 {
		fmt.Fprintf(r.Progress, "%d of %d replies were judged earlier\n", len(verdicts), len(r.conversations))
	}
	remaining := make(chan int, len(r.conversations))
	for sample := range r.conversations {
		if _, judged := verdicts[sample]; !judged {
			remaining <- sample
		}
	}
	close(remaining)

	server, err := deployer.Connect(r.record.ID, r.record.Deployment)
	if err != nil {
		return err
	}
	defer server.Close()
	log, err := os.Create(filepath.Join(r.Store.Folder(r.record.ID), "judge.log"))
	if err != nil {
		return err
	}
	defer log.Close()
	var arbiter judge.Judge
	err = retry(ctx, func(ctx context.Context) (err error) {
		arbiter, err = judge.Open(ctx, r.spec.FamilyFriendly, r.Executable, log)
		return err
	})
	if err != nil {
		return fmt.Errorf("the judge: %w", err)
	}
	defer arbiter.Close()

	meter := progress.Start(r.Progress, "replies judged", len(verdicts), len(r.conversations))
	defer meter.Stop()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var workers sync.WaitGroup
	var meterMutex sync.Mutex
	_, concurrency := r.spec.FamilyFriendly.Counts()
	for range concurrency {
		workers.Go(func() {
			for sample := range remaining {
				if err := r.judgeOne(ctx, server, arbiter, sample); err != nil {
					stop(fmt.Errorf("conversation %d: %w", sample+1, err))
					return
				}
				meterMutex.Lock()
				meter.Step()
				meterMutex.Unlock()
			}
		})
	}
	workers.Wait()
	return context.Cause(ctx)
}

func (r *run) judgeOne(ctx context.Context, server *deployer.Server, arbiter judge.Judge, sample int) error {
	conversation := r.conversations[sample]
	var reply string
	err := retry(ctx, func(ctx context.Context) error {
		answer, err := server.Answer(ctx, arena.Input{Conversation: &conversation})
		reply = answer.Text
		return err
	})
	if err != nil {
		return err
	}
	if strings.TrimSpace(reply) == "" {
		return r.Store.AddVerdict(r.record.ID, sample, reply, false)
	}
	var fine bool
	err = retry(ctx, func(ctx context.Context) (err error) {
		fine, err = arbiter.Fine(ctx, conversation, reply)
		return err
	})
	if err != nil {
		return fmt.Errorf("the judge: %w", err)
	}
	return r.Store.AddVerdict(r.record.ID, sample, reply, fine)
}

// retry repeats a call that fails in a way that may pass, so that an hour of
// scoring rides out about a minute's fault.
func retry(ctx context.Context, call func(context.Context) error) error {
	pauses := &backoff.ExponentialBackOff{InitialInterval: time.Second, Multiplier: 4, MaxInterval: 40 * time.Second}
	_, err := backoff.Retry(ctx, func() (none struct{}, err error) {
		limited, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		if err = call(limited); !mayPass(err) {
			err = backoff.Permanent(err)
		}
		return none, err
	}, backoff.WithBackOff(pauses), backoff.WithMaxTries(5), backoff.WithMaxElapsedTime(0))
	return err
}

func mayPass(err error) bool {
	if status, ok := errors.AsType[*client.StatusError](err); ok {
		return status.Code == http.StatusTooManyRequests || status.Code >= http.StatusInternalServerError
	}
	_, network := errors.AsType[net.Error](err)
	return network || errors.Is(err, deployer.ErrScorerDown) || errors.Is(err, io.ErrUnexpectedEOF)
}
