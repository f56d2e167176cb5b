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
	"time"

	"bora/internal/tools/arena"
	"bora/internal/tools/submission/battles"
	"bora/internal/tools/submission/ratings"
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
	rules, tallies := must(store.Rules()), talliesSince(store, 0)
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
		base.Ties+adapter.Ties+outside.Ties != 2 || must(store.Rules()).Anchor != outside.ID {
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

// The sample was left by the sample of version 2, then a submission with warnings and a schema,
// an import of 1,100 battles, a new anchor, and a vote on a conversation.
func TestSchemaVersion3(t *testing.T) {
	store := open(t, copySample(t, "v3"))
	all, rules := must(store.All()), must(store.Rules())
	warned := all[3]
	if len(warned.Warnings) == 0 || warned.Warnings[0].Stage != "download" || len(warned.SourceFingerprint) != 64 || warned.Battles != 1100 || *warned.Rating != 1400 ||
		!strings.Contains(string(warned.GenerationParams.StructuredOutputs.JSON), `"z":{"const":1},"a"`) || rules.Anchor != all[4].ID || rules.StandIn() != all[0].ID {
		t.Errorf("record %+v, rules %+v", warned, rules)
	}
	wantNothingLost(t, store, warned)
	var last Voted
	err := store.EachVoted(func(voted Voted) error { last = voted; return nil })
	if texts := last.Texts; err != nil || last.Choice != arena.B || texts.Conversation.BotName != "Bo" ||
		texts.Replies != [2]string{" Yes.", " So"} || texts.Thoughts[0] != "Hm." || *texts.Unfinished != [2]bool{false, true} {
		t.Errorf("the last vote is %s on %+v, error %v", last.Choice, texts, err)
	}
}

func talliesSince(store *Store, revision int64) (tallies []ratings.Tally) {
	must(store.TalliesSince(revision, func(tally ratings.Tally) { tallies = append(tallies, tally) }))
	return tallies
}

func TestOnlyChangedTalliesAreReadAgain(t *testing.T) {
	store := open(t, copySample(t, "v1"))
	before, first := must(store.Revisions()), talliesSince(store, 0)[0]
	for _, id := range []string{"new", "newer", "newer"} {
		must(write(store, func(tx *Tx) (int, error) {
			added, _, err := tx.AddBattles([]battles.Battle{{ID: id, Winner: first.Winner, Loser: first.Loser}})
			return added, err
		}))
	}
	first.Count += 2
	if after, changed := must(store.Revisions()), talliesSince(store, before.Tallies); len(changed) != 1 || changed[0] != first ||
		after.Records != before.Records || talliesSince(store, after.Tallies) != nil {
		t.Errorf("from %+v to %+v, these changed: %v", before, after, changed)
	}
}

func TestImportsAndVotesMoveEveryTallyThatTheyChange(t *testing.T) {
	store, revision := open(t, t.TempDir()), int64(0)
	var all []battles.Battle
	for i := range 12 {
		must(store.ResumeOrAdd(fmt.Sprint(i), &Record{ID: fmt.Sprint(i)}))
		for j := range i {
			all = append(all, battles.Battle{Winner: fmt.Sprint(i), Loser: fmt.Sprint(j)}, battles.Battle{Winner: fmt.Sprint(j), Loser: fmt.Sprint(i)})
		}
	}
	seen := map[string]int{}
	for round := range 3 {
		for i := range all {
			all[i].ID = fmt.Sprint(round, i)
		}
		// The first has half of the pairs, so the second meets both new and known ones.
		must(write(store, func(tx *Tx) (int, error) {
			added, _, err := tx.AddBattles(all[:min(len(all), (round+1)*len(all)/2)])
			return added, err
		}))
		if err := store.AddBallot(fmt.Sprint(round), [2]string{"0", "1"}, nil, time.Unix(2, 0)); err != nil {
			t.Fatal(err)
		}
		must(store.Vote(fmt.Sprint(round), arena.A, time.Unix(1, 0)))
		revision = must(store.TalliesSince(revision, func(tally ratings.Tally) { seen[tally.Winner+" "+tally.Loser] = tally.Count }))
		var stored, counted int
		for _, count := range seen {
			counted += count
		}
		if err := store.db.QueryRow("SELECT count(*) FROM battles").Scan(&stored); err != nil || counted != stored {
			t.Errorf("round %d: a follower counts %d of %d battles, error %v", round, counted, stored, err)
		}
	}
}

func TestMigratedRatingsKeepTheirScale(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "plain")
	if err := os.Rename(copySample(t, "v2"), dir); err != nil {
		t.Fatal(err)
	}
	old := must(sql.Open("sqlite", filepath.Join(dir, FileName)))
	must(old.Exec(`UPDATE submissions SET record = json_set(record, '$.celo_rating', 1200.25, '$.celo_rating_interval', json('[1190.5, 1210]'));
		UPDATE rating_rules SET anchor_rating = 1200.25`))
	old.Close()
	store := open(t, dir)
	rules := must(store.Rules())
	if anchor := must(store.Get(rules.Anchor)); rules.Pinned != rules.Anchor || rules.PinnedRating != 1200.25 || *anchor.Rating != 1200.25 || *anchor.Interval != [2]float64{1190.5, 1210} {
		t.Errorf("rules %+v, anchor %+v", rules, anchor)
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
	added := must(write(open(t, dir), func(tx *Tx) (int, error) {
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
				must(store.Update("a", func(r *Record) { r.FamilyFriendlySamples++ }))
			}
		})
	}
	writers.Wait()
	if count := must(open(t, dir).Get("a")).FamilyFriendlySamples; count != 15 {
		t.Errorf("%d of 15 updates are left", count)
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
