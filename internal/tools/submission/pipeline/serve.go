package pipeline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"reflect"
	"slices"
	"time"

	"bora/bench"
	"bora/internal/rank"
	"bora/internal/settings"
	"bora/internal/tools/client"
	"bora/internal/tools/submission/deployer"
	"bora/internal/tools/submission/records"
)

// The stages that deploy the model and measure its speed.

const (
	defaultReadySeconds = 1800
	// requestTimeout keeps a hung server from holding a submission for ever.
	requestTimeout = 10 * time.Minute
)

func (r *run) template(ctx context.Context) (string, error) {
	// Only now is the upload on record, so that no resumed run will need its source.
	if err := os.RemoveAll(r.staging()); err != nil {
		return "", err
	}
	d, err := r.deployer()
	if err != nil {
		return "", err
	}
	return r.Store.Folder(r.record.ID), d.Template(ctx, r.spec, r.record.StoredModel)
}

func (r *run) deploy(ctx context.Context) (string, error) {
	d, err := r.deployer()
	if err != nil {
		return "", err
	}
	return r.record.Deployment.Kind, d.Deploy(ctx)
}

func (r *run) waitReady(ctx context.Context) (string, error) {
	defer r.noteServerWarnings(ctx)
	url, err := r.waitReadyFor(ctx, cmp.Or(r.spec.Deployment.ReadyTimeout, defaultReadySeconds))
	ranks := func(s settings.Scorer) bool {
		return s.Model != settings.DefaultModel && (s.Weight == nil || *s.Weight != 0)
	}
	// A runtime of the user's own can drop or override what the submission says.
	if err == nil && !r.spec.IsAdapter() && r.record.RankedBy == rank.ByLogprob && slices.ContainsFunc(r.spec.ServedScorers(), ranks) {
		err = errors.New("the server ranks by log-probability, not by the submission's scorers: check the flags that its runtime adds")
	}
	return url, err
}

func (r *run) waitReadyFor(ctx context.Context, seconds float64) (string, error) {
	d, err := r.deployer()
	if err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, time.Duration(seconds*float64(time.Second)),
		fmt.Errorf("the ready_timeout of %v s ran out", seconds))
	defer cancel()
	endpoint, err := d.WaitReady(ctx)
	if err != nil {
		return "", err
	}
	err = r.update(func(record *records.Record) {
		record.Deployment.URL, record.Deployment.Addr = endpoint.URL, endpoint.Addr
	})
	if err != nil {
		return "", err
	}
	return endpoint.URL, r.recordRanking(ctx)
}

// recordRanking asks the server, since a flag or the model's own settings may decide.
func (r *run) recordRanking(ctx context.Context) error {
	server, err := deployer.Connect(r.record.ID, r.record.Deployment)
	if err != nil {
		return err
	}
	defer server.Close()
	var rankedBy string
	err = retry(ctx, func(ctx context.Context) (err error) {
		rankedBy, err = server.RankedBy(ctx)
		return err
	})
	if err != nil {
		return err
	}
	return r.update(func(record *records.Record) { record.RankedBy = rankedBy })
}

// target is the deployment to measure, over gRPC if possible. Its replies are ranked, as they are in
// service.
func (r *run) target() bench.Target {
	target := bench.Target{
		Addr: r.record.Deployment.Addr, Model: r.record.ID, APIKey: os.Getenv(client.APIKeyVariable), Timeout: requestTimeout, Ranked: true,
	}
	if target.Addr == "" {
		target.URL = r.record.Deployment.URL
	}
	return target
}

func (r *run) stress(ctx context.Context) (string, error) {
	options := r.spec.StressOptions()
	options.Progress = r.Progress
	result, err := bench.Stress(ctx, r.target(), options)
	if err := errors.Join(err, r.update(func(record *records.Record) { record.Stress = result })); err != nil {
		return "", err
	}
	return fmt.Sprintf("%d requests in a mean of %.3f s", len(result.Seconds), *result.Mean), nil
}

func (r *run) profile(ctx context.Context) (string, error) {
	// It takes minutes, and loads a server that others are using.
	if r.spec.IsAdapter() && reflect.ValueOf(r.spec.Profiler).IsZero() {
		return "skipped: an adapter is profiled only if its file has a profiler", nil
	}
	summary, err := bench.Profile(ctx, r.target(), bench.ProfileOptions{
		Settings: r.record.Profiler,
		Progress: r.Progress,
		Measured: r.record.Latencies,
		OnMeasured: func(summary *bench.Summary) error {
			return r.update(func(record *records.Record) {
				record.Latencies, record.Throughput3p7s, record.GPUCounts = summary.Latencies, summary.Throughput3p7s, summary.GPUCounts
			})
		},
	})
	switch {
	case err != nil:
		return "", err
	case summary.Throughput3p7s == nil:
		r.warn("the batch sizes do not span a latency of 3.7 s, so there is no throughput_3p7s")
		return "no throughput_3p7s", nil
	}
	return fmt.Sprintf("throughput_3p7s %.2f", *summary.Throughput3p7s), nil
}
