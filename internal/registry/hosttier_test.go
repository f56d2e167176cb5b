package registry

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"reflect"
	"runtime"
	"strings"
	"testing"
	"time"

	"bora/internal/backend"
	"bora/internal/predict"
	"bora/internal/prompt"
	"bora/internal/settings"
	"bora/internal/testkit/testmodel"
)

var benchModel = flag.String("model", "", "the model of the benchmarks (default: the test checkpoint)")

// liveChats start with full windows, and take their turns in no fixed order.
type liveChats struct {
	conversations []prompt.Conversation
	words         []string
	random        *rand.Rand
	messageWords  int
}

func newLiveChats(t testing.TB, count, messageWords int) *liveChats {
	prose, err := os.ReadFile(testmodel.Prose())
	if err != nil {
		t.Fatal(err)
	}
	chats := &liveChats{make([]prompt.Conversation, count), strings.Fields(string(prose)), rand.New(rand.NewPCG(1, 2)), messageWords}
	for i := range chats.conversations {
		c := &chats.conversations[i]
		c.BotName, c.UserName = "Bo", "Al"
		for range 50 + i {
			chats.say(c, "Al")
			chats.say(c, "Bo")
		}
	}
	return chats
}

func (l *liveChats) say(c *prompt.Conversation, sender string) {
	message := strings.Join(l.words[l.random.IntN(len(l.words)-l.messageWords):][:l.messageWords], " ")
	c.ChatHistory = append(c.ChatHistory, prompt.Turn{Sender: sender, Message: message})
}

// tally is what one server has done.
type tally struct {
	prompt, cached float64
	elapsed        time.Duration
}

// turn sends each chat's next turn to every server, which must all give the same candidates.
func (l *liveChats) turn(t testing.TB, servers []*Registry, tallies []tally) {
	for _, i := range l.random.Perm(len(l.conversations)) {
		c := &l.conversations[i]
		l.say(c, "Al")
		request := &predict.Request{Input: predict.Input{Conversation: c}, Params: settings.Params{Seed: new(int64(len(c.ChatHistory)))}}
		var want []predict.Candidate
		for _, s := range l.random.Perm(len(servers)) {
			started := time.Now()
			got := mustPredict(t, servers[s], request)
			tallies[s] = tally{tallies[s].prompt + float64(got.PromptTokens), tallies[s].cached + float64(got.CachedTokens), tallies[s].elapsed + time.Since(started)}
			if want == nil {
				want = got.Candidates
			}
			if !reflect.DeepEqual(got.Candidates, want) || !got.Truncated {
				t.Fatalf("chat %d: server %d gave %+v, and another %+v", i, s, got, want)
			}
		}
		c.ChatHistory = append(c.ChatHistory, prompt.Turn{Sender: "Bo", Message: strings.TrimSpace(want[0].Text)})
	}
}

func TestLiveChatsComeBackFromTheHost(t *testing.T) {
	const count, turns, window = 8, 11, 448
	file := decode[settings.File](t, fmt.Sprintf("{generation_params: {max_input_tokens: %d, best_of: 2, max_output_tokens: 8, repetition_penalty: 1.2}, formatter: {truncate_step: 192}}", window))
	// The pool holds a quarter of the chats.
	options := Options{Settings: file, KVTokens: count * window / 4, Overlap: "on"}
	alone := start(t, options)
	options.KVHostTokens = new(2 * count * window)
	tiered := start(t, options)

	chats, servers, tallies := newLiveChats(t, count, 3), []*Registry{tiered, alone}, make([]tally, 2)
	chats.turn(t, servers, make([]tally, 2))
	for range turns {
		chats.turn(t, servers, tallies)
	}
	if with, without := tallies[0], tallies[1]; with.cached < 0.75*with.prompt || without.cached > 0.25*without.prompt || tiered.Stats().RestoredTokens == 0 {
		t.Errorf("of %g tokens, %g were cached, and without the tier %g", with.prompt, with.cached, without.cached)
	}
}

// BenchmarkHostTier sets a pool that holds a quarter of the chats, with and without the tier,
// beside one that holds them all. An iteration is a turn of each chat.
func BenchmarkHostTier(b *testing.B) {
	const count, window = 16, 1216
	file := decode[settings.File](b, fmt.Sprintf("{generation_params: {max_input_tokens: %d, best_of: 8, max_output_tokens: 64, top_k: 40, ignore_eos: true}, formatter: {truncate_step: 384}}", window))
	open := func(pool, host int) *Registry {
		return start(b, Options{Model: *benchModel, Backend: backend.Options{Threads: runtime.GOMAXPROCS(0)}, Settings: file, KVTokens: pool, KVHostTokens: &host})
	}
	const all = count * window
	names, servers := []string{"whole", "tiered", "quarter"}, []*Registry{open(2*all, 0), open(all/4, 2*all), open(all/4, 0)}
	chats, tallies := newLiveChats(b, count, 10), make([]tally, len(servers))
	chats.turn(b, servers, make([]tally, len(servers)))
	for b.Loop() {
		chats.turn(b, servers, tallies)
	}
	for s, name := range names {
		b.ReportMetric(100*tallies[s].cached/tallies[s].prompt, "%cached-"+name)
		b.ReportMetric(tallies[0].elapsed.Seconds()/tallies[s].elapsed.Seconds(), "throughput-"+name+"/whole")
	}
}

func TestHostTierKeepsWithinTheMemory(t *testing.T) {
	for want, options := range map[string]Options{
		"that this process may still use": {KVHostTokens: new(1 << 40)},
		"must not be negative":            {KVHostTokens: new(-1)},
		"--no-prefix-cache":               {KVHostTokens: new(64), NoPrefixCache: true},
	} {
		if _, err := Open(t.Context(), withTestDefaults(options)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
	if pages := start(t, Options{}).Stats().HostPages; pages != 0 {
		t.Errorf("the CPU has %d host pages by default", pages)
	}
}
