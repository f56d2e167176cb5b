package referee

import (
	"strings"
	"testing"
	"time"

	"bora/internal/tools/arena"
	"bora/internal/tools/submission"
	"bora/internal/tools/submission/records"
)

func importInto(t *testing.T, store *records.Store, winner, loser string, count int) {
	rows := "id,winner,loser\n"
	for _, id := range numbered(winner+loser, count) {
		rows += id + "," + winner + "," + loser + "\n"
	}
	must(submission.Import(t.Context(), store, []submission.BattleFile{{Name: "rows", Reader: strings.NewReader(rows)}}, func(*records.Rules) {}))
}

// otherProcess has a connection of its own, which SQLite locks as it would another process's.
func otherProcess(t *testing.T, store *records.Store) *records.Store {
	other := must(records.Open(store.Dir))
	t.Cleanup(func() { other.Close() })
	return other
}

func TestAnIdleArenaNeitherFitsNorLocks(t *testing.T) {
	store := deployments(t, "one", "two")
	importInto(t, store, "one", "two", 1000)
	r := start(t, store, nil)
	must(r.Battle(t.Context(), greeting)) // Its ballot stays open.
	before, done := r.fit.Load(), make(chan error, 1)
	err := otherProcess(t, store).Write(func(*records.Tx) error {
		go func() {
			must(r.Leaderboard())
			must(otherProcess(t, store).All())
			must(start(t, store, nil).Leaderboard())
			done <- r.poll(time.Now().Add(time.Minute))
		}()
		select {
		case err := <-done:
			return err
		case <-time.After(time.Minute):
			t.Error("it waits for the write lock")
			return nil
		}
	})
	if err != nil || r.fit.Load() != before {
		t.Errorf("it fitted again, or failed: %v", err)
	}
}

func TestAnIdleArenaNoticesOtherProcesses(t *testing.T) {
	store := deployments(t, "one", "two")
	r, other := start(t, store, func(o *Options) { o.KeepConversations = true }), otherProcess(t, store)
	must(r.Battle(t.Context(), greeting))
	poll := func() {
		if err := r.poll(time.Now().Add(2 * time.Hour)); err != nil {
			t.Fatal(err)
		}
	}
	importInto(t, other, "one", "two", 1000)
	if poll(); r.fit.Load().standings["one"].Rating == nil || holdsSecret(store) {
		t.Errorf("a ballot has not expired, or the import is not rated: %+v", r.fit.Load())
	}
	must(other.ResumeOrAdd("", &records.Record{ID: "new", Status: records.Deployed, Deployment: must(other.Get("one")).Deployment}))
	for _, id := range []string{"one", "two"} {
		must(other.Update(id, func(record *records.Record) { record.Status = records.TornDown }))
	}
	if poll(); must(r.Battle(t.Context(), greeting)).Replies[0] != "new" {
		t.Error("the new submission did not answer")
	}
}

func TestALargeFieldsLeaderboardCountsEveryVote(t *testing.T) {
	store := deployments(t, numbered("good", smallField+1)...)
	r := start(t, store, nil)
	winner := must(r.Vote(*must(r.Battle(t.Context(), greeting)).Battle, arena.A)).Submissions[0]
	for _, place := range must(r.Leaderboard()).Submissions {
		if place.ID == winner && (place.Battles != 1 || *place.WinRatio != 1) {
			t.Errorf("got %+v", place)
		}
	}
	if err := r.Close(); err != nil || must(store.Get(winner)).Wins != 1 {
		t.Errorf("the last vote is not rated, error %v", err)
	}
}
