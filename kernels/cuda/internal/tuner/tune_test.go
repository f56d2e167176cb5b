package tuner

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"bora/internal/device"
	"bora/quant"
)

// scriptedBench takes 100 µs for a product and 7 for an input, unless it is told otherwise.
type scriptedBench struct {
	times  map[string]time.Duration
	faults map[string]error
	// timingFaults strike only once a variant has been verified.
	timingFaults map[string]error
	timed        int
}

func (b *scriptedBench) Verify(c *Variant) error { return b.faults[c.Name] }

func (b *scriptedBench) TimeProduct(c *Variant, _, _ int) (time.Duration, error) {
	b.timed++
	if err := b.timingFaults[c.Name]; err != nil {
		return 0, err
	}
	if took, ok := b.times[c.Name]; ok {
		return took * time.Microsecond, nil
	}
	return 100 * time.Microsecond, nil
}

func (b *scriptedBench) TimeInput(_, _ int) (time.Duration, error) { return 7 * time.Microsecond, nil }

// tuned tunes one bucket, whose tiles are 128x128, 128x256 and 64x128.
func tuned(catalog *Catalog, bench Bench, choices Choices) (Bucket, error) {
	shape := Shape{Name: "small", Profile: quant.S0, Channels: 128, Cols: 64}
	table := &Table{shape, []Bucket{{Chosen: catalog.Default(shape, 128)}}}
	err := catalog.Tune(table, bench, choices)
	return table.Buckets[0], err
}

func TestTheFastestRightVariantWins(t *testing.T) {
	fast := map[string]time.Duration{"tile128x256": 50, "tile64x128": 80}
	for name, c := range map[string]struct {
		bench scriptedBench
		want  Choice
	}{
		"a tie":                  {scriptedBench{}, Choice{"tile128x128", 107 * time.Microsecond}},
		"all right":              {scriptedBench{times: fast}, Choice{"tile128x256", 57 * time.Microsecond}},
		"one wrong":              {scriptedBench{times: fast, faults: map[string]error{"tile128x256": ErrUnfit}}, Choice{"tile64x128", 87 * time.Microsecond}},
		"one refused when timed": {scriptedBench{times: fast, timingFaults: map[string]error{"tile128x256": ErrUnfit}}, Choice{"tile64x128", 87 * time.Microsecond}},
		"one too big":            {scriptedBench{times: fast, faults: map[string]error{"tile128x256": device.ErrOutOfMemory}}, Choice{"tile64x128", 87 * time.Microsecond}},
	} {
		if b, err := tuned(a100(), &c.bench, Choices{}); err != nil || (Choice{b.Chosen.Name, b.Time}) != c.want {
			t.Errorf("%s: got %s in %v (%v), want %v", name, b.Chosen.Name, b.Time, err, c.want)
		}
	}
}

func TestTuningFailsOnAFaultOrWithNoRightVariant(t *testing.T) {
	fault := errors.New("an illegal address")
	for want, faults := range map[error]map[string]error{
		fault:    {"tile64x128": fault},
		ErrUnfit: {"tile128x128": ErrUnfit, "tile128x256": ErrUnfit, "tile64x128": ErrUnfit},
	} {
		for _, bench := range []*scriptedBench{{faults: faults}, {timingFaults: faults}} {
			if _, err := tuned(a100(), bench, Choices{}); !errors.Is(err, want) {
				t.Errorf("got %v, want %v", err, want)
			}
		}
	}
}

func TestAChoiceTimedWithoutGraphsIsNotUsedWithThem(t *testing.T) {
	saved := Choices{}
	plain, _ := tuned(a100(), &scriptedBench{times: map[string]time.Duration{"tile64x128": 20}}, saved)
	shape := Shape{Name: "small", Profile: quant.S0, Channels: 128, Cols: 64, GraphRows: 128}
	table := &Table{shape, []Bucket{plain}}
	if err := a100().Tune(table, &scriptedBench{}, saved); err != nil || table.Buckets[0].Chosen.Name != "tile128x128" {
		t.Errorf("got %+v, %v", table.Buckets[0], err)
	}
}

func TestASavedChoiceHoldsWhileItIsRightAndMetEveryRival(t *testing.T) {
	saved := Choices{}
	first, _ := tuned(a100(), &scriptedBench{times: map[string]time.Duration{"tile64x128": 20}}, saved)

	bench := &scriptedBench{}
	if again, err := tuned(a100(), bench, maps.Clone(saved)); err != nil || again != first || bench.timed != 0 {
		t.Errorf("got %+v after %d timings (%v), want %+v after none", again, bench.timed, err, first)
	}
	bench = &scriptedBench{faults: map[string]error{"tile64x128": ErrUnfit}}
	if again, _ := tuned(a100(), bench, maps.Clone(saved)); again.Chosen.Name != "tile128x128" {
		t.Errorf("%s is wrong now, and %s was chosen", first.Chosen.Name, again.Chosen.Name)
	}

	hopper := a100()
	hopper.WGMMA = []WGMMATile{{Name: "wgmma"}}
	bench = &scriptedBench{times: map[string]time.Duration{"wgmma": 10}}
	if again, _ := tuned(hopper, bench, saved); again.Chosen.Name != "wgmma" {
		t.Errorf("with a new rival, %s was chosen", again.Chosen.Name)
	}
	if again, _ := tuned(a100(), bench, saved); again != first {
		t.Errorf("without that rival again, got %+v", again)
	}
}

// cacheFolder returns where a Store now keeps its files.
func cacheFolder(t *testing.T) string {
	t.Helper()
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	t.Setenv("HOME", t.TempDir())
	folder, err := os.UserCacheDir()
	if err != nil {
		t.Fatal(err)
	}
	return filepath.Join(folder, "bora")
}

var h100 = Store{Model: "H100", Build: "123", Driver: 13000}

func TestChoicesAreKeptForAKindOfCardAndABuild(t *testing.T) {
	folder, want := cacheFolder(t), Choices{"key": {"tile8x32", 12345}}
	if err := h100.SaveChoices(7, want); err != nil {
		t.Fatal(err)
	}
	if got := (Store{"H100", "123", 13000}).Choices(7); !maps.Equal(got, want) {
		t.Errorf("a card of the same kind got %v", got)
	}
	for _, got := range []Choices{
		h100.Choices(8), Store{"A100", "123", 13000}.Choices(7), Store{"H100", "124", 13000}.Choices(7), Store{"H100", "123", 13010}.Choices(7),
	} {
		if len(got) != 0 {
			t.Errorf("another library, card, build or driver got %v", got)
		}
	}

	files, _ := filepath.Glob(filepath.Join(folder, "*"))
	if len(files) != 1 || !strings.HasPrefix(filepath.Base(files[0]), "cuda-products-") {
		t.Fatalf("the folder holds %v", files)
	}
	// The first is the format whose choices may have been timed on weights in the L2 cache.
	for _, stale := range []string{`{"key": "tile8x32"}`, `{"version": 2, "choices": {"key": {}}}`, `{"version": 3}`, `{"cut`, `null`} {
		if err := os.WriteFile(files[0], []byte(stale), 0o600); err != nil {
			t.Fatal(err)
		}
		if got := h100.Choices(7); got == nil || len(got) != 0 {
			t.Errorf("%s gave %#v", stale, got)
		}
	}
}
