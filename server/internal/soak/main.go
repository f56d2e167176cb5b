// Command soak overloads a real `bora serve` on the test checkpoint, with a blend of
// scorers and a floor, on loopback. It sends every protocol, hang-ups, malformed bodies,
// the largest legal ones, adapters that come and go, and a SIGTERM at the end. It fails
// unless each request gets its solo run's reply and scores or a documented refusal, memory
// stays under its cap, nothing leaks, and the server exits with status 0.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/cenkalti/backoff/v5"
)

func main() {
	bora := flag.String("bora", "bin/bora", "the `executable` to serve with")
	requests := flag.Int("requests", 20000, "how many requests to send under overload")
	rounds := flag.Int("bursts", 1, "how many times to send each burst of the largest requests under overload")
	slow := flag.Int("slow", 0, "how many slow connections to open each second beside the bursts; the server needs a core to itself")
	limit := flag.Duration("timeout", 20*time.Minute, "give up after this long")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	ctx, cancel := context.WithTimeout(ctx, *limit)
	err := soak(ctx, *bora, *requests, *rounds, *slow)
	cancel()
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "soak failed:", err)
		os.Exit(1)
	}
	fmt.Println("soak passed")
}

const (
	// overload is how many times the server's capacity the requests arrive at.
	overload = 4
	// memorySamples are taken at even intervals of the overload.
	memorySamples = 10
	// settledRequests are needed to tell a leak from the heap's first growth.
	settledRequests = 10000
	// lastRequests are sent while the server drains and exits.
	lastRequests = 300
)

func soak(ctx context.Context, bora string, requests, rounds, slow int) (err error) {
	if requests < 4*lastRequests || rounds < 1 {
		return fmt.Errorf("--requests must be at least %d, and --bursts at least 1", 4*lastRequests)
	}
	folder, err := os.MkdirTemp("", "bora-soak-*")
	if err != nil {
		return err
	}
	defer os.RemoveAll(folder)
	ctx, kill := context.WithCancelCause(ctx)
	defer kill(nil)
	server, err := startServer(ctx, bora, folder)
	if err != nil {
		return err
	}
	defer func() {
		err = cmp.Or(context.Cause(ctx), err)
		server.cleanUp(err != nil)
	}()
	if err := server.capMemory(ctx, kill); err != nil {
		return err
	}
	load, err := newLoad(ctx, server, requests)
	if err != nil {
		return err
	}
	before, err := server.metrics(ctx)
	if err != nil {
		return err
	}
	capacity, err := load.measureCapacity(ctx, max(int(capacityShare*float64(requests)), leastForCapacity))
	if err != nil {
		return err
	}
	fmt.Printf("%d solo runs; capacity %.0f requests/s, so sending %.0f/s\n\n", len(load.good), capacity, overload*capacity)

	burstsOver, swapped := make(chan struct{}), make(chan error, 1)
	go func() { swapped <- server.swapAdapters(ctx, burstsOver) }()
	fmt.Println("requests  resident MiB  Go heap MiB  goroutines")
	var resident []float64
	began, steady := time.Now(), requests-lastRequests
	err = load.send(ctx, steady, overload*capacity, func(sent int) error {
		if sent%(steady/memorySamples) != 0 {
			return nil
		}
		m, err := server.metrics(ctx)
		resident = append(resident, m["process_resident_memory_bytes"]/(1<<20))
		fmt.Printf("%8d  %12.1f  %11.1f  %10.0f\n", sent, resident[len(resident)-1], m["go_memstats_heap_inuse_bytes"]/(1<<20), m["go_goroutines"])
		return err
	})
	if err != nil {
		return err
	}
	fmt.Printf("\nsent %.0f requests/s\n", float64(steady)/time.Since(began).Seconds())
	crowded := make(chan error, 1)
	go func() { crowded <- server.crowdSlowly(ctx, slow, burstsOver) }()
	err = load.sendBursts(ctx, rounds, capacity)
	close(burstsOver)
	if requests >= settledRequests {
		err = errors.Join(err, checkFlat(resident))
	}
	err = errors.Join(err, <-swapped, <-crowded, checkIdle(ctx, server, before["go_goroutines"]), terminateUnderLoad(ctx, load, overload*capacity))
	return errors.Join(err, load.report())
}

// checkFlat compares the last samples with those before them, after two of warm-up.
func checkFlat(resident []float64) error {
	const allowedGrowth = 1.10
	mean := func(samples []float64) (sum float64) {
		for _, sample := range samples {
			sum += sample / float64(len(samples))
		}
		return sum
	}
	if earlier, later := mean(resident[2:6]), mean(resident[6:]); later > allowedGrowth*earlier {
		return fmt.Errorf("resident memory grew from %.1f to %.1f MiB", earlier, later)
	}
	return nil
}

// checkIdle waits for the server to let go of the requests that hung up.
func checkIdle(ctx context.Context, server *server, goroutinesBefore float64) error {
	// Connections that are closing, and the scrape itself, vary the count a little.
	const spareGoroutines = 5
	_, err := backoff.Retry(ctx, func() (m map[string]float64, err error) {
		server.http.CloseIdleConnections()
		if m, err = server.metrics(ctx); err != nil {
			return nil, err
		}
		pages, held, bytes := m["bora_kv_pages_in_use"], m["vllm:num_requests_running"]+m["vllm:num_requests_waiting"], m["bora_request_memory_bytes"]
		state := fmt.Sprintf("%.0f KV pages in use, %.0f requests holding %.0f bytes, %.0f goroutines", pages, held, bytes, m["go_goroutines"])
		if pages+held+bytes > 0 || m["go_goroutines"] > goroutinesBefore+spareGoroutines {
			return nil, errors.New("at rest the server still has " + state)
		}
		fmt.Printf("at rest: %s; %.0f preemptions so far\n", state, m["bora_preemptions_total"])
		return m, backoff.Permanent(checkRankingMetrics(m))
	}, backoff.WithBackOff(backoff.NewConstantBackOff(50*time.Millisecond)), backoff.WithMaxTries(1000))
	return err
}

// terminateUnderLoad sends SIGTERM in the middle of a long stream, then more requests.
func terminateUnderLoad(ctx context.Context, load *load, rate float64) error {
	want, err := load.server.longStream(ctx)
	var got string
	var sent error
	// Under a floor a stream is silent until its end, so only the metrics show that it is under way.
	for running := false; !running && err == nil && sent == nil; {
		ended := make(chan struct{})
		go func() {
			got, err = load.server.longStream(ctx)
			close(ended)
		}()
		if running, sent = load.server.awaitMetric(ctx, "vllm:num_requests_running", 1, ended); running {
			load.terminated.Store(true)
			sent = errors.Join(load.server.process.Process.Signal(syscall.SIGTERM), load.send(ctx, lastRequests, rate, nil))
		}
		<-ended
	}
	if !load.terminated.Load() {
		return errors.Join(err, sent)
	}
	if err == nil && got != want {
		err = errors.New("the stream that ran at SIGTERM differs from its solo run")
	}
	if err := errors.Join(err, sent, load.server.process.Wait()); err != nil {
		return err
	}
	fmt.Println("SIGTERM: the running stream finished, and the server exited with status 0")
	return nil
}
