package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc"

	"bora/internal/testkit/testmodel"
	"bora/internal/tools/client"
	"bora/internal/tools/spawn"
)

const (
	modelName = "soak"
	apiKey    = "soak-key"
	// maxQueue and kvTokens are small, so that refusals and preemptions are common.
	maxQueue = 16
	kvTokens = 2048
)

// server is the process under test, with connections to it.
type server struct {
	process *exec.Cmd
	log     *os.File
	url     string
	http    *http.Client
	grpc    *grpc.ClientConn
}

// startServer keeps the server's files in folder, which is also the root of its adapters.
func startServer(ctx context.Context, bora, folder string) (_ *server, err error) {
	config, err := writeConfig(folder)
	if err := errors.Join(err, writeAdapters(folder)); err != nil {
		return nil, err
	}
	s := &server{http: &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: maxOutstanding}}}
	if s.log, err = os.CreateTemp("", "bora-soak-*.log"); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			s.cleanUp(true)
		}
	}()
	s.process = exec.CommandContext(ctx, bora, spawn.Arguments([]string{
		"--model", testmodel.Dir(), "--name", modelName, "--device", "cpu", "--threads", "1",
		"--max-queue", strconv.Itoa(maxQueue), "--kv-tokens", strconv.Itoa(kvTokens), "--grace", "10m",
		// Time in the server's own queue must not count against this.
		"--config", config, "--reward-timeout", "1ms",
		"--adapter-root", folder, "--max-loras", strconv.Itoa(adapterSlots), "--max-cpu-loras", strconv.Itoa(adapters),
	})...)
	s.process.Env, s.process.Stderr = append(os.Environ(), client.APIKeyVariable+"="+apiKey), s.log
	output, err := s.process.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := s.process.Start(); err != nil {
		return nil, err
	}
	addresses, found := spawn.FindAddresses(output)
	if !found {
		return nil, errors.New("the server ended before it listened")
	}
	s.url = "http://" + addresses.HTTP
	if s.grpc, err = client.Dial(addresses.GRPC, client.Options{APIKey: apiKey}); err != nil {
		return nil, err
	}
	return s, client.WaitReady(ctx, addresses.GRPC, client.Options{}, func() error {
		_, err := s.metrics(ctx)
		return err
	})
}

func (s *server) cleanUp(keepLog bool) {
	if s.process.Process != nil && s.process.ProcessState == nil {
		_ = s.process.Process.Kill()
		_ = s.process.Wait()
	}
	s.log.Close()
	if keepLog {
		fmt.Fprintln(os.Stderr, "the server's log is in", s.log.Name())
	} else {
		os.Remove(s.log.Name())
	}
}

// awaitMetric returns once a sample is at least so large, or with false once done is closed.
func (s *server) awaitMetric(ctx context.Context, name string, least float64, done <-chan struct{}) (bool, error) {
	for {
		if m, err := s.metrics(ctx); err != nil || m[name] >= least {
			return err == nil, err
		}
		select {
		case <-done:
			return false, nil
		case <-time.After(10 * time.Millisecond):
		}
	}
}

// metrics returns the Prometheus page's samples by name, summed over their labels.
func (s *server) metrics(ctx context.Context) (map[string]float64, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, s.url+"/metrics", nil)
	if err != nil {
		return nil, err
	}
	response, err := s.http.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	samples := map[string]float64{}
	lines := bufio.NewScanner(response.Body)
	for lines.Scan() {
		line := lines.Text()
		if value, err := strconv.ParseFloat(line[strings.LastIndexByte(line, ' ')+1:], 64); err == nil {
			samples[line[:strings.IndexAny(line, "{ ")]] += value
		}
	}
	return samples, lines.Err()
}
