package eval

import (
	"math"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"

	"bora/internal/device"
	"bora/internal/model"
	"bora/internal/testkit/testmodel"
	_ "bora/kernels/cpu"
	"bora/quant"
	"bora/tokenizer"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestTotalsFollowTheDefinitions(t *testing.T) {
	logits := func(shift float64, probabilities ...float64) (row []float32) {
		for _, p := range probabilities {
			row = append(row, float32(math.Log(p)+shift))
		}
		return row
	}
	var sum totals
	sum.add(compare(logits(3, 0.5, 0.3, 0.2), logits(-7, 0.1, 0.6, 0.3), 2))
	divergence := 0.5*math.Log(0.5/0.1) + 0.3*math.Log(0.3/0.6) + 0.2*math.Log(0.2/0.3)
	gap := math.Abs(sum.divergence-divergence) + math.Abs(sum.loss+math.Log(0.3)) + math.Abs(sum.exactLoss+math.Log(0.2))
	if !(gap < 1e-5) || sum.agreed != 0 {
		t.Errorf("got %+v, want a divergence of %g", sum, divergence)
	}
}

func TestCut(t *testing.T) {
	text := []int32{5, 6, 7, 8}
	if got := must(cut(text, []int32{1}, 4, 9)); !reflect.DeepEqual(got, [][]int32{{1, 5, 6, 7}, {1, 8}}) {
		t.Errorf("with a BOS: %v", got)
	}
	if got := must(cut(text, nil, 3, 9)); !reflect.DeepEqual(got, [][]int32{{5, 6, 7}}) {
		t.Errorf("without a BOS: %v", got)
	}
}

func TestRun(t *testing.T) {
	runtime.LockOSThread()
	dev := must(device.OpenCPU(1))
	defer dev.Close()
	open := func(ref string) *model.Source {
		source := must(model.Open(t.Context(), ref, model.OpenOptions{}))
		t.Cleanup(func() { source.Close() })
		return source
	}
	source := open(testmodel.Dir())
	text, prefix, err := ReadText(testmodel.Prose(), must(tokenizer.Load(source.Dir)), 200)
	if err != nil || len(text) != 200 || !slices.Equal(prefix, []int32{1}) {
		t.Fatalf("%d tokens after %v: %v", len(text), prefix, err)
	}
	run := func(source, reference *model.Source, profile quant.Profile) Result {
		return must(Run(t.Context(), dev, source, reference, text, Options{Profile: profile, Window: 150, Prefix: prefix}))
	}
	none, s0, q4 := run(source, source, quant.None), run(source, source, quant.S0), run(source, source, quant.Q4)
	if none.Tokens != 200 || none.KLMean != 0 || none.Top1Agreement != 1 || none.Perplexity != q4.PerplexityNone {
		t.Errorf("none against itself gives %+v", none)
	}
	if !(0 < s0.KLMean && s0.KLMean < 0.002 && s0.KLMean < q4.KLMean && q4.KLMean < 0.05) {
		t.Errorf("s0 gives %+v and q4 %+v", s0, q4)
	}

	dir := t.TempDir()
	if err := model.Quantize(t.Context(), dev, source, dir, model.QuantizeOptions{Profile: quant.Q4}); err != nil {
		t.Fatal(err)
	}
	stored := open(dir)
	if got := run(stored, source, ""); got != q4 {
		t.Errorf("stored q4 gives %+v, want %+v", got, q4)
	}

	classifier := open(testmodel.Fixture("mistral-classifier"))
	for _, c := range []struct {
		source, reference *model.Source
		text              []int32
		window            int
		want              string
	}{
		{stored, stored, text, 9, "--reference"},
		{classifier, classifier, text, 9, "classifier"},
		{source, open(testmodel.Fixture("mistral3")), text, 9, "not the same model"},
		{source, source, nil, 9, "too short"},
		{source, source, text, 1, "at least 2"},
		{source, source, []int32{5, 1024}, 9, "token 1024"},
	} {
		if _, err := Run(t.Context(), dev, c.source, c.reference, c.text, Options{Window: c.window}); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("the error is %v, want one with %q", err, c.want)
		}
	}
}

func TestReadTextAsEditorsSaveIt(t *testing.T) {
	vocabulary := must(tokenizer.Load(testmodel.Dir()))
	read := func(content string) ([]int32, error) {
		path := filepath.Join(t.TempDir(), "text")
		if err := os.WriteFile(path, []byte(content), 0o666); err != nil {
			t.Fatal(err)
		}
		text, _, err := ReadText(path, vocabulary, 0)
		return text, err
	}
	want := must(read("a\nb"))
	for _, content := range []string{"\uFEFFa\r\nb", "a\rb", "\xff\xfea\x00\n\x00b\x00"} {
		if got, err := read(content); !slices.Equal(got, want) {
			t.Errorf("%q gives %v, %v; want %v", content, got, err, want)
		}
	}
	if _, err := read("caf\xe9"); err == nil || !strings.Contains(err.Error(), "not UTF-8") {
		t.Errorf("Latin-1 gives %v", err)
	}
}
