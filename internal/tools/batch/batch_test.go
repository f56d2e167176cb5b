package batch

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/text/encoding/unicode"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"bora/internal/tools/inorder"
	"bora/internal/tools/pairs"
	borav1 "bora/proto/bora/v1"
)

// fakeServer has three candidates for everything, which some texts change.
type fakeServer struct {
	borav1.InferenceClient
	calls  atomic.Int64
	before func(*borav1.PredictRequest) error
	// mended has the text "fallback" ranked like any other.
	mended bool
	// change, unless nil, makes the run another.
	change func(*Options)
}

const fingerprint = "fp_1"

// Render has the text as the prompt, and each completion's first character as its id.
func (s *fakeServer) Render(_ context.Context, request *borav1.RenderRequest, _ ...grpc.CallOption) (*borav1.RenderResponse, error) {
	text := request.GetRequest().GetText()
	if text == "unshowable" {
		return nil, status.Error(codes.InvalidArgument, "text: cannot be shown")
	}
	shown := &borav1.RenderResponse{Prompt: &borav1.Span{Text: text, TokenIds: []int32{1}}, SystemFingerprint: fingerprint}
	for _, c := range request.GetCandidates() {
		shown.Completions = append(shown.Completions, &borav1.Span{Text: c.GetText(), TokenIds: []int32(c.GetText())[:1]})
	}
	return shown, nil
}

func (s *fakeServer) Predict(_ context.Context, request *borav1.PredictRequest, _ ...grpc.CallOption) (*borav1.PredictResponse, error) {
	s.calls.Add(1)
	if s.before != nil {
		if err := s.before(request); err != nil {
			return nil, err
		}
	}
	reply := &borav1.PredictResponse{Text: "<good>", ModelInput: request.GetText(), RankedBy: "classifier", SystemFingerprint: fingerprint, Candidates: []*borav1.Candidate{
		{Text: "<good>", Score: 2}, {Text: "fair", Score: 1}, {Text: " bad", Score: -1},
	}}
	switch worst := reply.Candidates[2]; request.GetText() {
	case "invalid":
		return nil, status.Error(codes.InvalidArgument, "text: is wrong")
	case "equal":
		worst.Text = reply.Text
	case "fallback":
		if !s.mended {
			reply.RankingFallback = "the reward model was late"
		}
	case "pruned":
		worst.FinishReason = "pruned"
	case "vetoed":
		worst.Text, worst.FinishReason = "", "content_filter"
	}
	return reply, nil
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func write(t *testing.T, path, text string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

func read(path string) string { return string(must(os.ReadFile(path))) }

func newFiles(t *testing.T, input string) Files {
	folder := t.TempDir()
	files := Files{filepath.Join(folder, "in"), filepath.Join(folder, "out"), filepath.Join(folder, "pairs"), ""}
	write(t, files.Input, input)
	return files
}

func run(t *testing.T, files Files, server *fakeServer) (Totals, error) {
	job, err := Open(files)
	if err != nil {
		return Totals{}, err
	}
	defer job.Close()
	options := Options{
		Client: server, Training: server, Server: &borav1.DescribeResponse{SystemFingerprint: fingerprint, MaxContext: 2048}, Concurrency: 3, Progress: io.Discard,
		Defaults: &borav1.GenerationParams{BestOf: new(int32(8)), TopK: new(int32(40)), StoppingWords: []string{"\n"}},
	}
	if server.change != nil {
		server.change(&options)
	}
	err = job.Run(t.Context(), options)
	return job.Totals, err
}

func texts(values ...string) (input string) {
	for _, text := range values {
		input += fmt.Sprintf(`{"text": %q}`+"\n", text)
	}
	return input
}

func numbered(count int) (input string) {
	for i := range count {
		input += texts(fmt.Sprint(i))
	}
	return input
}

func TestBadLinesGetErrorsAndTheRestGoOn(t *testing.T) {
	lines := [][2]string{
		{`{"id": 12345678901234567890, "text": "a", "messages": null, "source": "x"}`, `{"id":12345678901234567890,`},
		{`{"text": "a"`, `"line 2: not one whole JSON object`},
		{`{"id": "k", "text": 5}`, `{"id":"k",`},
		{`{"text": "caf` + "\xe9" + `"}`, `line 4: it is not UTF-8`},
		{`{"prompt": "a"}`, `needs one of text, messages`},
		{`{"text": "a", "generation_params": {"best-of": 2}}`, `unknown field \"best-of\"`},
		{`{"text": "invalid"}`, `"line 7: text: is wrong"`},
		{`{"text": "` + strings.Repeat("a", 5<<20) + `"}`, `limit of 4 MiB`},
		{strings.Repeat("a", 17<<20), `longer than 16 MiB`},
		{"\n" + `{"id": null, "text": "z"}`, `{"id":11,`},
	}
	var input []string
	for _, line := range lines {
		input = append(input, line[0])
	}
	files := newFiles(t, strings.Join(input, "\n"))
	totals := must(run(t, files, &fakeServer{}))
	output := slices.Collect(strings.Lines(read(files.Output)))
	if len(output) != len(lines) || totals.Failed != 8 || totals.Pairs[pairs.Reward].Pairs != 2 || !strings.HasPrefix(totals.FirstFailure, "line 2") {
		t.Fatalf("got %+v and %q", totals, output)
	}
	for i, line := range output {
		if !strings.Contains(line, lines[i][1]) || !json.Valid([]byte(line)) {
			t.Errorf("line %d is %s, want %s in it", i+1, line, lines[i][1])
		}
	}
}

func TestPairs(t *testing.T) {
	files := newFiles(t, texts("a", "equal", "fallback", "pruned", "vetoed", "unshowable"))
	files.DPOPairs = files.Pairs + "-dpo"
	totals := must(run(t, files, &fakeServer{}))
	for path, ids := range map[string]string{
		files.Pairs:    `"chosen_ids":[1,60],"rejected_ids":[1,%d]`,
		files.DPOPairs: `"prompt_token_ids":[1],"chosen_token_ids":[60],"rejected_token_ids":[%d]`,
	} {
		var want string
		output := slices.Collect(strings.Lines(read(files.Output)))
		for _, pair := range []struct {
			line             int
			prompt, rejected string
		}{{0, "a", " bad"}, {3, "pruned", "fair"}, {4, "vetoed", "fair"}} {
			want += fmt.Sprintf(`{"prompt":%q,"chosen":"<good>","rejected":%q,`+ids+`,"reply_crc32":%q}`+"\n",
				pair.prompt, pair.rejected, pair.rejected[0], checksum([]byte(output[pair.line])))
		}
		if read(path) != want {
			t.Errorf("got %swant %s", read(path), want)
		}
	}
	if said := totals.Pairs[pairs.DPO].String(); !strings.Contains(said, "1 more (line 6: text: cannot be shown)") {
		t.Errorf("the tally says %q", said)
	}
}

func TestALinesTemplateVariablesAreInItsPair(t *testing.T) {
	line := func(variables string) string {
		return `{"messages": [{"role": "user", "content": "Hi"}], "chat_template_kwargs": ` + variables + "}\n"
	}
	for input, want := range map[string]string{
		line(`{"a":true}`) + line("null") + line(`{"a":false}`): `[{"a":true} {} {"a":false}]`,
		line(`{"a":true}`) + line("null") + line(`{"b":1}`):     `["{\"a\":true}" "{}" "{\"b\":1}"]`,
		line("{}"): `[]`,
	} {
		files := newFiles(t, input)
		must(run(t, files, &fakeServer{}))
		var got []string
		for pair := range strings.Lines(read(files.Pairs)) {
			got = append(got, string(parseObject([]byte(pair)).fields[variablesKey]))
		}
		if fmt.Sprint(got) != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestALinesSettingsOutrankTheFlags(t *testing.T) {
	want := &borav1.GenerationParams{BestOf: new(int32(8)), TopK: new(int32(0)), ClearStoppingWords: true}
	must(run(t, newFiles(t, `{"text": "a", "generation_params": {"top_k": 0, "seed": null, "stopping_words": []}}`), &fakeServer{before: func(r *borav1.PredictRequest) error {
		if !proto.Equal(r.GenerationParams, want) {
			t.Errorf("got %v, want %v", r.GenerationParams, want)
		}
		return nil
	}}))
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	clean := texts("é", "b")
	files := newFiles(t, clean)
	must(run(t, files, &fakeServer{}))
	windows := strings.ReplaceAll(clean, "\n", "\r\n")
	for _, input := range []string{"\ufeff" + windows + "\r\n", must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows))} {
		saved := newFiles(t, input)
		if must(run(t, saved, &fakeServer{})); read(saved.Output) != read(files.Output) {
			t.Errorf("%q gave %s", input, read(saved.Output))
		}
	}
}

func TestASlowLineKeepsItsPlaceAndBoundsMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		files, server := newFiles(t, numbered(100)), &fakeServer{}
		server.before = func(r *borav1.PredictRequest) error {
			if r.GetText() == "0" {
				if time.Sleep(time.Hour); server.calls.Load() != 3*inorder.Backlog {
					t.Errorf("%d lines were sent behind a slow one, want %d", server.calls.Load(), 3*inorder.Backlog)
				}
			}
			return nil
		}
		must(run(t, files, server))
		for i, line := range slices.Collect(strings.Lines(read(files.Output))) {
			if !strings.HasPrefix(line, fmt.Sprintf(`{"id":%d,`, i+1)) || !strings.Contains(line, fmt.Sprintf(`"model_input":"%d"`, i)) {
				t.Fatalf("line %d is %s", i+1, line)
			}
		}
	})
}

func TestOtherFilesAreLeftAlone(t *testing.T) {
	for want, spoil := range map[string]func(*Files){
		"line 2 of":         func(f *Files) { write(t, f.Input, texts("a", "changed")) },
		"does not answer":   func(f *Files) { write(t, f.Input, texts("a")) },
		"did not write":     func(f *Files) { write(t, f.Output, "my notes") },
		"is not a pair":     func(f *Files) { write(t, f.Output, "") },
		"line 1 of":         func(f *Files) { write(t, f.Pairs, texts("mine")) },
		"are the same file": func(f *Files) { f.Pairs = f.Input },
		"has no lines":      func(f *Files) { write(t, f.Input, "\n") },
		"another run":       func(f *Files) { first := must(Open(*f)); t.Cleanup(func() { first.Close() }) },
	} {
		files := newFiles(t, texts("a", "b"))
		must(run(t, files, &fakeServer{}))
		spoil(&files)
		before := read(files.Output) + read(files.Pairs)
		if _, err := Open(files); err == nil || !strings.Contains(err.Error(), want) || read(files.Output)+read(files.Pairs) != before {
			t.Errorf("got %v, want an error with %q and no change", err, want)
		}
	}
}
