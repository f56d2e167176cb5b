package records

import (
	"database/sql"
	"encoding/json"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"testing"

	"bora/internal/tools/submission/battles"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func open(t *testing.T, dir string) *Store {
	store := must(Open(dir))
	t.Cleanup(func() { store.Close() })
	return store
}

func copySample(t *testing.T, version string) string {
	dir := filepath.Join(t.TempDir(), "odd ?#% name")
	if err := os.CopyFS(dir, os.DirFS("testdata/"+version)); err != nil {
		t.Fatal(err)
	}
	return dir
}

// The sample was left by two runs of `bora submit`, an import and a teardown.
// Every release must read it.
func TestSchemaVersion1(t *testing.T) {
	store := open(t, copySample(t, "v1"))
	all := must(store.All())
	one, two := all[0], all[1]
	if len(all) != 2 || one.Status != Deployed || !one.Protected || one.Wins != 2 || *one.NumParameters != 754304 ||
		two.Status != TornDown || two.Profile != "q4" || len(must(store.Verdicts(two.ID))) != 6 {
		t.Errorf("records %+v and %+v", one, two)
	}
	rules, tallies := must(query(store, (*Tx).Rules)), must(query(store, (*Tx).Tallies))
	if rules.Anchor != one.ID || *rules.Floor != 950 || len(tallies) != 2 || tallies[0].Count != 2 {
		t.Errorf("rules %+v, tallies %v", rules, tallies)
	}
	wantNothingLost(t, store, one)
}

// The sample was left by a base, an adapter on it, an outside endpoint as the anchor,
// and four battles in an arena that kept conversations, the last without a vote.
func TestSchemaVersion2(t *testing.T) {
	store := open(t, copySample(t, "v2"))
	all := must(store.All())
	base, adapter, outside := all[0], all[1], all[2]
	if base.RankedBy != "logprob" || adapter.Deployment.Base != base.ID || string(outside.Deployment.Params["max_tokens"]) != "4" ||
		base.Ties+adapter.Ties+outside.Ties != 2 || must(query(store, (*Tx).Rules)).Anchor != outside.ID {
		t.Errorf("records %+v, %+v and %+v", base, adapter, outside)
	}
	var votes string
	err := store.EachVoted(func(voted Voted) error {
		votes += fmt.Sprint(voted.Texts.Prompt, voted.Choice, " ")
		return nil
	})
	if want := "[{user Why?}]a [{user Why?}]b [{user Why?}]tie "; err != nil || votes != want {
		t.Errorf("votes %s, error %v", votes, err)
	}
	for _, record := range all {
		wantNothingLost(t, store, record)
	}
}

func wantNothingLost(t *testing.T, store *Store, one *Record) {
	var stored []byte
	var before, after map[string]any
	if err := store.db.QueryRow("SELECT record FROM submissions WHERE id = ?", one.ID).Scan(&stored); err != nil {
		t.Fatal(err)
	}
	if json.Unmarshal(stored, &before) != nil || json.Unmarshal(must(json.Marshal(one)), &after) != nil {
		t.Fatalf("the record is %s", stored)
	}
	for key, value := range before {
		if kept, ok := after[key]; !ok || !reflect.DeepEqual(kept, value) {
			t.Errorf("rewriting the record turns %s from %v into %v", key, value, kept)
		}
	}
}

// Version 1 kept an id as a CSV spelled it.
func TestMigratedBattlesAreStillKnown(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "plain")
	if err := os.Rename(copySample(t, "v1"), dir); err != nil {
		t.Fatal(err)
	}
	old := must(sql.Open("sqlite", filepath.Join(dir, FileName)))
	var winner, loser string
	if err := old.QueryRow("SELECT min(id), max(id) FROM submissions").Scan(&winner, &loser); err != nil {
		t.Fatal(err)
	}
	file := "id,winner,loser\n"
	for _, id := range []string{"8810.0", "-70,00", "90", "90.0", "v1.0", "5.000", "1.2.0"} {
		must(old.Exec("INSERT INTO battles VALUES (?, ?, ?)", id, winner, loser))
		file += fmt.Sprintf("%q,%s,%s\n", id, winner, loser)
	}
	old.Close()

	var again []battles.Battle
	for battle, err := range battles.Read(strings.NewReader(file)) {
		again = append(again, must(battle, err))
	}
	added := must(query(open(t, dir), func(tx *Tx) (int, error) {
		added, _, err := tx.AddBattles(again)
		return added, err
	}))
	if added != 0 || len(again) != 7 {
		t.Errorf("%d of %v count a second time", added, again)
	}
}

func TestALaterSchemaIsRefused(t *testing.T) {
	dir := t.TempDir()
	must(open(t, dir).db.Exec("PRAGMA user_version = 99"))
	if _, err := Open(dir); err == nil || !strings.Contains(err.Error(), "schema version 99") {
		t.Errorf("got %v", err)
	}
}

func TestOnlyAPendingSubmissionIsResumed(t *testing.T) {
	store := open(t, t.TempDir())
	submit := func(fingerprint, id, want string) {
		t.Helper()
		if got := must(store.ResumeOrAdd(fingerprint, &Record{ID: id, Status: Pending})).ID; got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	submit("same", "a", "a")
	submit("same", "b", "a")
	submit("other", "c", "c")
	must(store.Update("a", func(r *Record) { r.Status = Failed }))
	submit("same", "d", "d")
}

func TestConnectionsDoNotUndoEachOthersUpdates(t *testing.T) {
	dir := t.TempDir()
	must(open(t, dir).ResumeOrAdd("", &Record{ID: "a"}))
	var writers sync.WaitGroup
	for range 3 {
		store := open(t, dir)
		writers.Go(func() {
			for range 5 {
				must(store.Update("a", func(r *Record) { r.Wins++ }))
			}
		})
	}
	writers.Wait()
	if wins := must(open(t, dir).Get("a")).Wins; wins != 15 {
		t.Errorf("%d of 15 updates are left", wins)
	}
}

// The figures are from five published runs of Chaiverse, each scored on 5,000 replies.
func TestPublishedFiguresAreReproduced(t *testing.T) {
	for _, want := range []struct {
		battles, wins, fine         int
		winRatio, score, scoreError float64
	}{
		{6105, 3157, 2489, 0.5171171171171172, 0.4978, 0.007070999363597765},
		{5752, 2913, 0, 0.506432545201669, 0, 0},
		{5522, 2733, 2565, 0.4949293734154292, 0.513, 0.007068677386894949},
		{7434, 3738, 2534, 0.5028248587570622, 0.5068, 0.007070413849273605},
		{6283, 3282, 2762, 0.5223619290148018, 0.5524, 0.007032129691636808},
	} {
		r := Record{Standing: NewStanding(want.wins, 0, want.battles)}
		verdicts := map[int]Verdict{-1: {Empty: true}, -2: {Fine: true, Empty: true}}
		for sample := range 5000 {
			verdicts[sample] = Verdict{Fine: sample < want.fine}
		}
		r.SetFamilyFriendly(verdicts)
		if *r.WinRatio != want.winRatio || *r.FamilyFriendlyScore != want.score || math.Abs(*r.FamilyFriendlyError-want.scoreError) > 1e-17 {
			t.Errorf("got %v, %v ± %v; want %+v", *r.WinRatio, *r.FamilyFriendlyScore, *r.FamilyFriendlyError, want)
		}
	}
}

// A file with such a value is refused, but releases have stored some.
func TestARecordWithABackslashOpens(t *testing.T) {
	store := open(t, t.TempDir())
	must(store.db.Exec("INSERT INTO submissions VALUES ('a', '', ?)", `{"generation_params": {"stopping_words": ["\\n"]}}`))
	if words := must(store.Get("a")).GenerationParams.StoppingWords; len(words) != 1 || words[0] != `\n` {
		t.Errorf("got %q", words)
	}
}
