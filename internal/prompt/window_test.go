package prompt

import (
	"context"
	"errors"
	"fmt"
	"math"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"bora/internal/budget"
	"bora/internal/testkit/testmodel"
)

// bothWays returns what work gives with small windows, and then with none.
func bothWays[T any](work func() T) (windowed, whole T) {
	defer func(usual int) { leastWindowBytes = usual }(leastWindowBytes)
	leastWindowBytes = 512
	windowed = work()
	leastWindowBytes = math.MaxInt32
	return windowed, work()
}

func longTexts(t *testing.T) []string {
	prose := read(t, testmodel.Prose())
	prose = prose[:nextCharacter(prose, 9000)]
	texts := []string{prose, strings.Join(strings.Fields(prose), "")}
	for i, unit := range []string{"l", " ", "e", "the", "é😀", "\n", "1", "in", "</s>"} {
		texts = append(texts, "so "+strings.Repeat(unit, 9001/len(unit)+i))
	}
	return texts
}

func TestWindowsGiveTheIDsOfWholeTexts(t *testing.T) {
	for _, name := range families {
		tok := family(t, name)
		for i, long := range longTexts(t) {
			many := conversation(strings.SplitN(long, "", 2500)...)
			slices.Reverse(many.ChatHistory)
			remembering := conversation("Hi", long, "Hello", "again")
			remembering.Memory = long
			for j, c := range []*Conversation{conversation("Hi", long), remembering, many} {
				limit := 61 + i
				settings := []FormatterSettings{
					{}, {TruncateByMessage: new(true)}, {BotTemplate: new("{message}"), UserTemplate: new("{message}{message}")},
				}[(i+j)%3]
				if i == 0 {
					settings.TruncateStep = new(16)
				}
				got, want := bothWays(func() Input { return format(t, settings, tok, c, limit) })
				if !slices.Equal(got.IDs, want.IDs) || got.Dropped != want.Dropped || !got.Cut {
					t.Errorf("%s, text %d, conversation %d: got %q, want %q", name, i, j, got.Text, want.Text)
				}
			}
			got, want := bothWays(func() string {
				input, err := EncodeText(t.Context(), tok, "text", long, true, 50)
				return fmt.Sprint(input.IDs[0], input.IDs[len(input.IDs)-50:], err)
			})
			if got != want {
				t.Errorf("%s, raw text %d: got %s, want %s", name, i, got, want)
			}
		}
	}
}

func TestCostFollowsWhatIsKept(t *testing.T) {
	if build, _ := debug.ReadBuildInfo(); slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		t.Skip("under the race detector slices.Grow allocates twice what it does in a real build")
	}
	tok, word := tinyMistral(t), strings.Repeat("l", 4<<20)
	remembering := conversation("Hi")
	remembering.Memory = strings.Repeat("the ferry ", 200)
	for name, c := range map[string]struct {
		settings     FormatterSettings
		conversation *Conversation
	}{
		"a memory 1,000 times over": {FormatterSettings{MemoryTemplate: new(strings.Repeat("{memory}", 1000))}, remembering},
		"a word four times over":    {FormatterSettings{UserTemplate: new(strings.Repeat("{message}", 4)), TruncateStep: new(8)}, conversation("Hi", word)},
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		input := format(t, c.settings, tok, c.conversation, 64)
		runtime.ReadMemStats(&after)
		if bytes := after.TotalAlloc - before.TotalAlloc; bytes > 4<<20 || len(input.IDs) < 32 {
			t.Errorf("%s: %d tokens took %d bytes", name, len(input.IDs), bytes)
		}
	}
}

func TestAStepCountsLittleOfAHugeHistory(t *testing.T) {
	messages := slices.Repeat([]int{200}, 50000)
	for _, lookback := range []int{0, 30000} {
		counted := 200 * (len(messages) - firstFrom(messages, func(bytes int) int { return bytes }, lookback, 384))
		if counted < lookback-200 || counted > lookback+64<<10 {
			t.Errorf("%d bytes are counted, to look back %d", counted, lookback)
		}
	}
}

func TestFormattingStopsWithItsRequest(t *testing.T) {
	hungUp, hangUp := context.WithCancel(t.Context())
	hangUp()
	tok, template := family(t, "tekken"), chatTemplate(t, closingTemplate)
	for _, work := range []func(context.Context) (Input, error){
		func(ctx context.Context) (Input, error) {
			return formatter(t, published).Format(ctx, tok, numbered(9), 20)
		},
		func(ctx context.Context) (Input, error) { return template.Format(ctx, chatOf("u:Hi"), 20) },
		func(ctx context.Context) (Input, error) { return EncodeText(ctx, tok, "text", "Hi", true, 20) },
	} {
		if _, err := work(hungUp); !errors.Is(err, context.Canceled) {
			t.Errorf("after a hang-up: %v", err)
		}
		full := budget.New(100)
		other, _ := full.Open(t.Context())
		ctx, _ := full.Open(t.Context())
		if err := budget.Take(other, 100); err != nil {
			t.Fatal(err)
		}
		if _, err := work(ctx); !errors.Is(err, budget.ErrExhausted) {
			t.Errorf("without memory: %v", err)
		}
	}
}
