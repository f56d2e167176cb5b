package referee

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"bora/internal/prompt"
	"bora/internal/rank"
	"bora/internal/tools/arena"
	"bora/internal/tools/submission"
	"bora/internal/tools/submission/ratings"
	"bora/internal/tools/submission/records"
	"bora/internal/tools/submission/spec"
)

const secret = "my private words"

var greeting = arena.Input{Conversation: &prompt.Conversation{BotName: "Bo", ChatHistory: []prompt.Turn{{Sender: "Al", Message: secret}}}}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// deployments has each submission reply with its id, but for those whose id says otherwise.
func deployments(t testing.TB, ids ...string) *records.Store {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		switch id := strings.TrimSuffix(strings.TrimPrefix(r.URL.Path, "/v1/models/"), ":predict"); {
		case id == "late":
			<-r.Context().Done()
		case strings.HasPrefix(id, "broken"):
			http.Error(w, string(body), http.StatusInternalServerError)
		case strings.HasPrefix(id, "picky") && bytes.Contains(body, []byte(secret)):
			http.Error(w, id+" cannot take "+string(body), http.StatusBadRequest)
		case strings.HasPrefix(id, "full"):
			w.WriteHeader(http.StatusTooManyRequests)
		case strings.HasPrefix(id, "empty"):
			fmt.Fprint(w, `{"predictions": [" "]}`)
		case strings.HasPrefix(id, "fallen"):
			fmt.Fprintf(w, `{"predictions": [%q], "ranking_fallback": %q}`, id, &rank.Failure{Scorer: "r"})
		case id == "unreadable":
			fmt.Fprintf(w, `{"predictions": [%q], "ranking_fallback": %q}`, id, &rank.Failure{Scorer: "r", Field: "messages", Reason: "no"})
		case id == "unscored":
			w.WriteHeader(http.StatusServiceUnavailable)
			fmt.Fprintf(w, `{"error": %q}`, &rank.Failure{Scorer: "r"})
		case bytes.Contains(body, []byte(`"model":"thinker`)):
			fmt.Fprint(w, `{"choices": [{"message": {"content": " So", "reasoning": {}, "reasoning_content": "Hm."}, "finish_reason": "length"}]}`)
		case r.URL.Path == "/v1/chat/completions":
			fmt.Fprint(w, `{"choices": [{"message": {"content": "The start"}, "finish_reason": "content_filter"}]}`)
		default:
			fmt.Fprintf(w, `{"predictions": [" %s"]}`, id)
		}
	}))
	t.Cleanup(server.Close)
	store := must(records.Open(t.TempDir()))
	t.Cleanup(func() { store.Close() })
	for _, id := range ids {
		must(store.ResumeOrAdd(id, &records.Record{ID: id, Status: records.Deployed, Deployment: records.Deployment{Kind: spec.Local, URL: server.URL}}))
	}
	return store
}

func start(t testing.TB, store *records.Store, change func(*Options)) *Referee {
	options := Options{Timeout: time.Minute, VoteWindow: time.Hour, MaxBattles: 8, Logger: slog.New(slog.DiscardHandler)}
	if change != nil {
		change(&options)
	}
	r := must(Start(store, options))
	t.Cleanup(func() { r.Close() })
	return r
}

func holdsSecret(store *records.Store) bool {
	return bytes.Contains(must(os.ReadFile(filepath.Join(store.Dir, records.FileName))), []byte(secret))
}

func TestAVoteCountsOnceInWhicheverArena(t *testing.T) {
	store := deployments(t, "one", "two")
	offer := must(start(t, store, nil).Battle(t.Context(), greeting))
	other := start(t, store, nil)
	var counted atomic.Int32
	var voters sync.WaitGroup
	for range 4 {
		voters.Go(func() {
			receipt := must(other.Vote(*offer.Battle, arena.B))
			if receipt.Submissions != [2]string(offer.Replies) {
				t.Errorf("%v wrote %q", receipt.Submissions, offer.Replies)
			}
			if !receipt.Repeated {
				counted.Add(1)
			}
		})
	}
	voters.Wait()
	for _, choice := range []arena.Choice{arena.A, arena.Tie} {
		standing := arena.Receipt{Submissions: [2]string(offer.Replies), Choice: arena.B}
		if receipt, err := other.Vote(*offer.Battle, choice); !errors.Is(err, arena.ErrVotedOtherwise) || receipt != standing {
			t.Errorf("a change of mind: %+v, %v", receipt, err)
		}
	}
	if _, err := other.Vote("invented", arena.A); !errors.Is(err, arena.ErrUnknownBattle) {
		t.Errorf("an unknown battle: %v", err)
	}
	for i, place := range must(other.Leaderboard()).Submissions {
		if won := place.ID == offer.Replies[1]; counted.Load() != 1 || place.Battles != 1 || (*place.WinRatio == 1) != won || (i == 0) != won {
			t.Errorf("counted %d times: %+v", counted.Load(), place)
		}
	}
	if exported := must(submission.Export(t.Context(), store, submission.ExportOptions{}, io.Discard)); holdsSecret(store) || exported != (submission.Exported{WithoutText: 1}) {
		t.Errorf("the conversation was kept, or the export is %+v", exported)
	}
}

func TestKeptConversationsStayAsTheyWereOrExpire(t *testing.T) {
	store := deployments(t, "one", "two")
	r := start(t, store, func(o *Options) { o.KeepConversations = true })
	unvoted := must(r.Battle(t.Context(), greeting))
	later := time.Now().Add(2 * time.Hour)
	if _, err := store.Vote(*unvoted.Battle, arena.A, later); !errors.Is(err, arena.ErrUnknownBattle) || !holdsSecret(store) {
		t.Errorf("a late vote: %v", err)
	}
	if err := store.ExpireBallots(later); err != nil || holdsSecret(store) {
		t.Errorf("an expired conversation is still in the file, error %v", err)
	}

	var want, got []records.Voted
	for _, choice := range []arena.Choice{arena.A, arena.B, arena.Tie} {
		offer := must(r.Battle(t.Context(), greeting))
		sides := must(r.Vote(*offer.Battle, choice)).Submissions
		texts := &records.Texts{Conversation: greeting.Conversation, Replies: [2]string{" " + sides[0], " " + sides[1]}, Unfinished: &[2]bool{}}
		want = append(want, records.Voted{Texts: texts, Choice: choice, Sides: sides})
	}
	err := errors.Join(store.ExpireBallots(later), store.EachVoted(func(voted records.Voted) error {
		got = append(got, voted)
		return nil
	}))
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, error %v", got, err)
	}
}

func TestASideThatFailsOrIsLateMakesNoBattle(t *testing.T) {
	for side, logged := range map[string]string{"broken": "no reply", "late": "no reply", "picky": "refused a conversation", "fallen": "no reply", "unreadable": "refused a conversation"} {
		var log strings.Builder
		r := start(t, deployments(t, "good", side), func(o *Options) {
			o.Logger = slog.New(slog.NewTextHandler(&log, nil))
			if side == "late" {
				o.Timeout = time.Second
			}
		})
		if offer, err := r.Battle(t.Context(), greeting); err != nil || offer.Battle != nil || fmt.Sprint(offer.Replies) != "[good]" {
			t.Errorf("%s: got %+v, error %v", side, offer, err)
		}
		if !strings.Contains(log.String(), logged+`" submission=`+side) || strings.Contains(log.String(), secret) {
			t.Errorf("%s: the log is\n%s", side, log.String())
		}
	}
	for ids, want := range map[string]error{"": arena.ErrNoReply, "broken picky": arena.ErrNoReply, "picky1 picky2": arena.ErrRefused} {
		if _, err := start(t, deployments(t, strings.Fields(ids)...), nil).Battle(t.Context(), greeting); !errors.Is(err, want) {
			t.Errorf("%q: got %v, want %v", ids, err, want)
		}
	}
}

func TestABattleKeepsThoughtsAndWhetherAReplyEnded(t *testing.T) {
	store := deployments(t, "thinker1", "thinker2")
	r := start(t, store, func(o *Options) { o.KeepConversations = true })
	must(r.Vote(*must(r.Battle(t.Context(), arena.Input{Messages: greeting.Chat()})).Battle, arena.A))
	var got *records.Texts
	err := store.EachVoted(func(voted records.Voted) error {
		got = voted.Texts
		return nil
	})
	want := &records.Texts{Prompt: greeting.Chat(), Replies: [2]string{" So", " So"}, Thoughts: [2]string{"Hm.", "Hm."}, Unfinished: &[2]bool{true, true}}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, error %v", got, err)
	}
}

func TestEqualOrEmptyNamesAreRefused(t *testing.T) {
	r := start(t, deployments(t, "one", "two"), nil)
	for _, name := range []string{"", "Bo"} {
		conversation := &prompt.Conversation{BotName: name, UserName: name, ChatHistory: []prompt.Turn{{Sender: name, Message: "Hi"}}}
		if _, err := r.Battle(t.Context(), arena.Input{Conversation: conversation}); !errors.Is(err, arena.ErrRefused) || !strings.Contains(err.Error(), "user_name") {
			t.Errorf("with both named %q: %v", name, err)
		}
	}
}

func TestAWithheldReplyMakesNoBattleAndNoRest(t *testing.T) {
	store := deployments(t, "good", "empty")
	r := start(t, store, nil)
	if offer, err := r.Battle(t.Context(), greeting); err != nil || offer.Battle != nil || fmt.Sprint(offer.Replies) != "[good]" || len(r.field.draw()) != 2 {
		t.Errorf("got %+v, error %v", offer, err)
	}
	_, err := r.Battle(t.Context(), arena.Input{Messages: greeting.Chat()})
	if !errors.Is(err, arena.ErrNoReply) || !strings.Contains(err.Error(), "withheld") {
		t.Errorf("with both withheld: %v", err)
	}

	// Releases have stored such ballots.
	if err := store.AddBallot("old", [2]string{"good", "empty"}, &records.Texts{Replies: [2]string{"Hi", ""}}, time.Now().Add(time.Hour)); err != nil {
		t.Fatal(err)
	}
	must(r.Vote("old", arena.A))
	if exported := must(submission.Export(t.Context(), store, submission.ExportOptions{}, io.Discard)); exported != (submission.Exported{Empty: 1}) {
		t.Errorf("the export is %+v", exported)
	}
}

func TestBattlesPastTheLimitAreRefused(t *testing.T) {
	r := start(t, deployments(t, "late"), func(o *Options) { o.MaxBattles = 1 })
	results := make(chan error, 2)
	for range 2 {
		go func() {
			_, err := r.Battle(t.Context(), greeting)
			results <- err
		}()
	}
	if err := <-results; !errors.Is(err, arena.ErrBusy) {
		t.Errorf("got %v", err)
	}
}

func TestTheDraw(t *testing.T) {
	store := deployments(t, "a", "b", "new", "gone")
	must(store.Update("gone", func(r *records.Record) { r.Status = records.Inactive }))
	f := &field{logger: slog.New(slog.DiscardHandler)}
	var table ratings.Table
	table.Set(ratings.Tally{Winner: "a", Loser: "b", Count: 1000, Tie: true})
	f.enter(must(store.All()), table.Results())
	draw := func() map[string]int {
		seen := map[string]int{}
		for range 2000 {
			sides := f.draw()
			seen[sides[0].id+" "+sides[1].id]++
		}
		return seen
	}
	seen := draw()
	for _, pair := range []string{"a new", "new a", "b new", "new b"} {
		// 500 are expected, with a standard deviation of 19.
		if seen[pair] < 380 || seen[pair] > 620 {
			t.Errorf("drew %v", seen)
		}
	}

	failing := f.contestants["new"]
	failing.rests.InitialInterval = time.Hour
	f.report(newAnswer(failing, arena.Reply{}, io.EOF))
	if seen := draw(); seen["a b"]+seen["b a"] != 2000 {
		t.Errorf("while one rests, drew %v", seen)
	}
	failing.restUntil = time.Now()
	if seen := draw(); seen["a new"] == 0 {
		t.Errorf("after its rest, drew %v", seen)
	}
}

func TestAnOutsideEndpointGetsAChatAndOnlyItsOwnKey(t *testing.T) {
	t.Setenv("BORA_API_KEY", "ours")
	t.Setenv("THEIR_KEY", "theirs")
	outside := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintf(w, `{"data": [{"id": "org/live"}], "choices": [{"message": {"content": %q}}]}`, r.URL.Path+r.Header.Get("Authorization")+string(body))
	}))
	defer outside.Close()
	for variable, header := range map[string]string{"": "", "THEIR_KEY": "Bearer theirs"} {
		store := deployments(t)
		place := records.Deployment{URL: outside.URL + "/v1/", KeyVariable: variable, Params: map[string]json.RawMessage{"max_tokens": []byte("9")}}
		record := must(submission.AddOutside(t.Context(), store, "", place, true))
		r := start(t, store, nil)
		want := "/v1/chat/completions" + header + `{"max_tokens":9,"messages":[{"role":"user","content":"` + secret + `"}],"model":"org/live"}`
		if got := must(r.Battle(t.Context(), greeting)).Replies[0]; got != want || must(r.Leaderboard()).Anchor != record.ID {
			t.Errorf("%s was asked %s", record.ID, got)
		}
	}
	for want, place := range map[string]records.Deployment{
		"UNSET_KEY is not set": {URL: outside.URL, KeyVariable: "UNSET_KEY"},
		"its password":         {URL: strings.Replace(outside.URL, "//", "//me:key@", 1)},
		"cannot set stream":    {URL: outside.URL, Params: map[string]json.RawMessage{"stream": []byte("true")}},
		"is not a URL":         {URL: "localhost"},
	} {
		if _, err := submission.AddOutside(t.Context(), deployments(t), "", place, false); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
