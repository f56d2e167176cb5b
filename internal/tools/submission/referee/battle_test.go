package referee

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"bora/internal/prompt"
	"bora/internal/tools/arena"
)

func numbered(prefix string, count int) (ids []string) {
	for i := range count {
		ids = append(ids, fmt.Sprint(prefix, i))
	}
	return ids
}

// wake ends all rests, as time would.
func wake(r *Referee) {
	r.field.mu.Lock()
	defer r.field.mu.Unlock()
	for _, c := range r.field.callable {
		c.restUntil = time.Time{}
	}
}

func healthOf(r *Referee, id string) string {
	places := must(r.Leaderboard()).Submissions
	return places[slices.IndexFunc(places, func(p arena.Place) bool { return p.ID == id })].Health
}

func TestTheOnlyHealthySubmissionAnswers(t *testing.T) {
	for _, others := range [][]string{numbered("broken", 2), numbered("broken", 40), numbered("picky", 8), numbered("empty", 8), {"full", "unscored", "picky", "broken"}} {
		r := start(t, deployments(t, append(others, "good")...), nil)
		for range 10 {
			if offer, err := r.Battle(t.Context(), greeting); err != nil || offer.Battle != nil || fmt.Sprint(offer.Replies) != "[good]" {
				t.Fatalf("beside %v: got %+v, error %v", others, offer, err)
			}
			wake(r)
		}
	}
}

func TestOneThatRestsAnswersIfNoOtherDoes(t *testing.T) {
	r := start(t, deployments(t, "good", "broken1", "broken2"), nil)
	r.field.contestants["good"].restUntil = time.Now().Add(time.Hour)
	if offer, err := r.Battle(t.Context(), greeting); err != nil || fmt.Sprint(offer.Replies) != "[good]" {
		t.Errorf("got %+v, error %v", offer, err)
	}
}

func TestARefusalRestsNobody(t *testing.T) {
	r := start(t, deployments(t, "good", "picky"), nil)
	must(r.Battle(t.Context(), greeting))
	short := arena.Input{Conversation: &prompt.Conversation{BotName: "Bo", ChatHistory: []prompt.Turn{{Sender: "Al", Message: "Hi"}}}}
	if offer := must(r.Battle(t.Context(), short)); offer.Battle == nil {
		t.Errorf("the next user got %+v", offer)
	}
}

func TestOneThatAlwaysDeclinesDoesNotStopTheBattles(t *testing.T) {
	for _, decliner := range []string{"picky", "empty", "unreadable"} {
		r := start(t, deployments(t, "one", "two", decliner), nil)
		for range 10 {
			offer := must(r.Battle(t.Context(), greeting))
			if offer.Battle == nil || slices.Contains(offer.Replies, decliner) || must(r.Vote(*offer.Battle, arena.A)).Submissions != [2]string(offer.Replies) {
				t.Fatalf("beside %s: got %+v", decliner, offer)
			}
		}
	}
}

func TestAVoterSeesNoProvidersWords(t *testing.T) {
	for ids, want := range map[string]error{
		"picky1 picky2": arena.ErrRefused, "picky broken": arena.ErrNoReply, "picky full": arena.ErrBusy, "picky empty": arena.ErrNoReply, "unscored": arena.ErrNoReply,
	} {
		_, err := start(t, deployments(t, strings.Fields(ids)...), nil).Battle(t.Context(), greeting)
		if !errors.Is(err, want) || strings.Contains(err.Error(), "picky") || strings.Contains(err.Error(), "127.0.0.1") || strings.Contains(err.Error(), "scorer") {
			t.Errorf("%s: got %v, want %v", ids, err, want)
		}
	}
}

func TestAnInputThatAllDeclineReachesOnlySome(t *testing.T) {
	r := start(t, deployments(t, numbered("empty", 3*maxDeclines)...), nil)
	if asked := len(r.gather(t.Context(), greeting)); asked != maxDeclines {
		t.Errorf("%d were asked", asked)
	}
}

func TestAFallbackIsAReplyButNoBattle(t *testing.T) {
	r := start(t, deployments(t, "fallen1", "fallen2"), nil)
	if offer, err := r.Battle(t.Context(), greeting); err != nil || offer.Battle != nil || len(offer.Replies) != 1 {
		t.Errorf("got %+v, error %v", offer, err)
	}
}

func TestTheLeaderboardShowsHealth(t *testing.T) {
	for id, want := range map[string]string{
		"good": "up", "empty": "up", "full": "up", "broken": "down", "fallen": "scorer_down", "unscored": "scorer_down", "picky": "unknown", "unreadable": "unknown",
	} {
		r := start(t, deployments(t, id), nil)
		r.field.contestants[id].rests.InitialInterval = time.Hour
		_, _ = r.Battle(t.Context(), greeting)
		if got := healthOf(r, id); got != want {
			t.Errorf("%s is %s, want %s", id, got, want)
		}
	}
}

func BenchmarkDraw(b *testing.B) {
	r := start(b, deployments(b, numbered("good", 1000)...), nil)
	for b.Loop() {
		r.field.draw()
	}
}
