package batch

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"bora/internal/tools/pairs"
	borav1 "bora/proto/bora/v1"
)

func TestAKilledRunResumes(t *testing.T) {
	files := newFiles(t, texts("a", "equal", "b", "c"))
	must(run(t, files, &fakeServer{}))
	output, written := read(files.Output), read(files.Pairs)
	for cut := 0; cut <= len(output); cut += 97 {
		done := strings.Count(output[:cut], "\n")
		write(t, files.Output, output[:cut])
		write(t, files.Pairs, "")
		write(t, (&ledger{path: files.Pairs}).draftPath(), written[:cut%len(written)])
		server := &fakeServer{}
		totals := must(run(t, files, server))
		if read(files.Output) != output || read(files.Pairs) != written || int(server.calls.Load()) != 4-done || totals.Resumed != done {
			t.Fatalf("after %d bytes: %+v\n%s%s", cut, totals, read(files.Output), read(files.Pairs))
		}
	}
}

// Each sample is as the first release to have that format wrote it.
func TestEveryFormatOfOutputResumes(t *testing.T) {
	for version, unchecked := range map[string]int{"v1": 2, "v2": 0} {
		sample := func(name string) string { return read(filepath.Join("testdata", version, name+".jsonl")) }
		files := newFiles(t, sample("input"))
		write(t, files.Output, sample("output"))
		write(t, files.Pairs, sample("pairs"))
		job := must(Open(files))
		defer job.Close()
		if job.Resumed != 3 || job.Failed != 1 || job.Unchecked != unchecked {
			t.Errorf("%s: got %+v", version, job.Totals)
		}
		if unchecked == 0 {
			server := &borav1.DescribeResponse{SystemFingerprint: "fp_17f36d26e7cc52c0", MaxContext: 2048}
			if err := job.checkRun(must(newIdentity(server, &borav1.GenerationParams{BestOf: new(int32(2)), MaxOutputTokens: new(int32(4))}))); err != nil {
				t.Errorf("%s: %v", version, err)
			}
		}
	}
}

func TestFormat1GoesOnAndGivesPairs(t *testing.T) {
	output := slices.Collect(strings.Lines(read("testdata/v1/output.jsonl")))
	files := newFiles(t, read("testdata/v1/input.jsonl")+texts("new"))
	files.DPOPairs = files.Pairs + "-dpo"
	write(t, files.Output, strings.Join(output, ""))
	write(t, files.Pairs, read("testdata/v1/pairs.jsonl"))
	totals := must(run(t, files, &fakeServer{}))
	now := slices.Collect(strings.Lines(read(files.Output)))
	if len(now) != 4 || now[0] != output[0] || now[2] != output[2] || totals.Unchecked != 2 {
		t.Errorf("got %+v\n%s", totals, now)
	}
	// This server makes another model_input of them, so their tokens may not be its own.
	if dpo := totals.Pairs[pairs.DPO]; dpo.Pairs != 1 || dpo.Refused != 2 || !strings.Contains(dpo.FirstRefusal, "model_input") {
		t.Errorf("got %+v", dpo)
	}
}

func TestAnotherRunIsRefused(t *testing.T) {
	another := func(change func(*Options)) func(*Options) {
		return func(o *Options) { o.Server.SystemFingerprint = "fp_2"; change(o) }
	}
	for cause, change := range map[string]func(*Options){
		"other weights":                                another(func(*Options) {}),
		`are now ["safe weight=0 min=1"]`:              another(func(o *Options) { o.Server.Scorers = []*borav1.Scorer{{Name: "safe", Min: new(1.0)}} }),
		"another formatter":                            another(func(o *Options) { o.Server.Formatter = &borav1.Formatter{BotTemplate: new("{message}")} }),
		"context was 2048 tokens, and is now 64":       func(o *Options) { o.Server.MaxContext = 64 },
		"gave best_of 8, and now give 2":               func(o *Options) { o.Defaults.BestOf = new(int32(2)) },
		"gave temperature no value, and now give 0.5":  func(o *Options) { o.Defaults.Temperature = new(0.5) },
		`stopping_words ["\n"], and now give no value`: func(o *Options) { o.Defaults.StoppingWords = nil },
	} {
		files := newFiles(t, texts("a"))
		must(run(t, files, &fakeServer{}))
		before := read(files.Output) + read(files.Pairs)
		for _, input := range []string{texts("a"), texts("a", "b")} {
			write(t, files.Input, input)
			_, err := run(t, files, &fakeServer{change: change})
			if !errors.Is(err, ErrOtherRun) || !strings.Contains(err.Error(), cause) || read(files.Output)+read(files.Pairs) != before {
				t.Errorf("got %v, want a refusal with %q and no change", err, cause)
			}
		}
	}
}

func TestAServerThatChangesMidwayStopsTheRun(t *testing.T) {
	files := newFiles(t, texts("a"))
	_, err := run(t, files, &fakeServer{change: func(o *Options) { o.Server.SystemFingerprint = "fp_0" }})
	if err == nil || !strings.Contains(err.Error(), "has changed") || read(files.Output) != "" {
		t.Errorf("got %v and %q", err, read(files.Output))
	}
}

func failing(code codes.Code, fails func(text string) bool) *fakeServer {
	return &fakeServer{before: func(r *borav1.PredictRequest) error {
		if fails(r.GetText()) {
			return status.Error(code, "gone")
		}
		return nil
	}}
}

func TestLinesThatGot429Or503AreTriedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		started := time.Now()
		for _, test := range []struct {
			name          string
			server        *fakeServer
			failed, calls int
			stops         bool
		}{
			{"a full queue", failing(codes.ResourceExhausted, func(string) bool { return time.Since(started) < 10*time.Second }), 0, 0, false},
			{"one line", failing(codes.Unavailable, func(text string) bool { return text == "2" }), 1, 1, false},
			{"the server", failing(codes.Unavailable, func(text string) bool { return text >= "2" }), 3, 7, true},
		} {
			files := newFiles(t, numbered(9))
			if totals, err := run(t, files, test.server); errors.Is(err, errAway) != test.stops || totals.Failed != test.failed {
				t.Errorf("%s: got %v with %+v", test.name, err, totals)
			}
			server := &fakeServer{}
			if totals := must(run(t, files, server)); totals.Failed != 0 || totals.Pairs[pairs.Reward].Pairs != 9 || int(server.calls.Load()) != test.calls {
				t.Errorf("%s: then got %+v from %d calls", test.name, totals, server.calls.Load())
			}
		}
	})
}

func TestAFallbackIsTriedAgainAndOutlastsAKill(t *testing.T) {
	const input = 4
	files, whole := newFiles(t, texts("fallback", "a", "fallback", "fallback")), newFiles(t, texts("fallback", "a", "fallback", "fallback"))
	must(run(t, whole, &fakeServer{mended: true}))
	server := &fakeServer{}
	if totals := must(run(t, files, server)); totals.Fallbacks != 3 || server.calls.Load() != input+3 {
		t.Fatalf("got %+v from %d calls", totals, server.calls.Load())
	}
	fellBack, written, mended := read(files.Output), read(files.Pairs), read(whole.Output)
	if must(run(t, files, failing(codes.Internal, func(string) bool { return true }))); read(files.Output) != fellBack {
		t.Errorf("an error has replaced a reply:\n%s", read(files.Output))
	}
	draft := (&ledger{path: files.Output}).draftPath()
	for cut := 0; cut <= len(mended); cut += 211 {
		write(t, files.Output, fellBack)
		write(t, files.Pairs, written)
		write(t, draft, mended[:cut])
		server := &fakeServer{mended: true}
		totals := must(run(t, files, server))
		left := []int64{3, 2, 2, 1, 0}[strings.Count(mended[:cut], "\n")]
		if _, err := os.Stat(draft); err == nil || read(files.Output) != mended || read(files.Pairs) != read(whole.Pairs) || server.calls.Load() != left || totals.Fallbacks != 0 {
			t.Fatalf("after %d bytes: %+v from %d calls\n%s", cut, totals, server.calls.Load(), read(files.Output))
		}
	}
}

func TestACorrectedLineIsAnswered(t *testing.T) {
	files := newFiles(t, texts("invalid", "a"))
	target := files.Output
	write(t, target, "")
	files.Output += "-link"
	if err := os.Symlink(target, files.Output); err != nil {
		t.Fatal(err)
	}
	must(run(t, files, &fakeServer{}))
	write(t, files.Input, texts("valid", "a"))
	server := &fakeServer{}
	if totals := must(run(t, files, server)); totals.Failed != 0 || server.calls.Load() != 1 || strings.Contains(read(target), "error") || must(os.Stat(target)).Mode() != 0o600 {
		t.Errorf("got %+v\n%s", totals, read(target))
	}
}
