package submission

import (
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"bora/internal/tools/submission/records"
)

func newStore(t testing.TB, ids ...string) *records.Store {
	store, err := records.Open(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { store.Close() })
	for _, id := range ids {
		if _, err := store.ResumeOrAdd(id, &records.Record{ID: id, Status: records.Deployed}); err != nil {
			t.Fatal(err)
		}
	}
	return store
}

// won is CSV rows in which winner beats loser count times.
func won(winner, loser string, count int) string {
	var rows strings.Builder
	for i := range count {
		fmt.Fprintf(&rows, "%s%s%d,%[1]s,%[2]s\n", winner, loser, i)
	}
	return rows.String()
}

func importRows(t testing.TB, store *records.Store, rows string, choose func(*records.Rules)) (Imported, error) {
	if choose == nil {
		choose = func(*records.Rules) {}
	}
	return Import(t.Context(), store, []BattleFile{{"battles.csv", strings.NewReader("id,winner,loser\n" + rows)}}, choose)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestRatingsNeedAThousandBattlesAndALinkToTheAnchor(t *testing.T) {
	store := newStore(t, "new", "weak", "strong", "x", "y")
	rows := won("strong", "weak", 750) + won("weak", "strong", 250) + won("new", "strong", 999) + won("x", "y", 1000)
	first := must(importRows(t, store, rows, nil))
	if first.Added != 2999 || first.Rules.Anchor != "strong" || !slices.Equal(first.Unlinked, []string{"x", "y"}) {
		t.Errorf("first import: %+v", first)
	}
	second := must(importRows(t, store, rows, func(r *records.Rules) { r.Anchor, r.AnchorRating = "weak", 1200 }))
	if second.Added != 0 || second.Repeated != 2999 {
		t.Errorf("second import: %+v", second)
	}
	must(importRows(t, store, "", nil)) // the rules are remembered

	var table strings.Builder
	if err := WriteLeaderboard(&table, Observe(t.Context(), must(Leaderboard(store))...)); err != nil {
		t.Fatal(err)
	}
	for i, want := range []string{
		// Odds of 3 to 1 are 400·log10(3) = 190.8 points.
		"strong deployed 1390.8 ± 24.9 - 1999 0.375 -",
		"weak deployed 1200.0 ± 0.0 - 1000 0.250 -",
		"x deployed - - 1000 1.000 -",
		"new deployed - - 999 1.000 -",
		"y deployed - - 1000 0.000 -",
	} {
		if got := strings.Join(strings.Fields(strings.Split(table.String(), "\n")[i+1]), " "); got != want {
			t.Errorf("row %d is %q, want %q", i+1, got, want)
		}
	}
}

func TestATieCountsOnceAsHalfAWinEach(t *testing.T) {
	store := newStore(t, "a", "b")
	file := func(text string) (Imported, error) {
		return Import(t.Context(), store, []BattleFile{{"battles", strings.NewReader(text)}}, func(*records.Rules) {})
	}
	must(file(`{"id": 8812, "winner": "a", "loser": "b", "tie": true}`))
	if again := must(file("id,winner,loser,tie\n8812.0,b,a,true")); again.Added != 0 {
		t.Errorf("the same tie again: %+v", again)
	}
	if _, err := file("id,winner,loser\n8812,a,b"); err == nil || !strings.Contains(err.Error(), "a tied with b") {
		t.Errorf("a win under a tie's id: %v", err)
	}
	for _, r := range must(store.All()) {
		if r.Battles != 1 || r.Wins != 0 || r.Ties != 1 || *r.WinRatio != 0.5 {
			t.Errorf("%s: %+v", r.ID, r.Standing)
		}
	}
}

func TestAFaultyImportChangesNothing(t *testing.T) {
	store := newStore(t, "a", "b")
	must(importRows(t, store, "1,a,b\n", nil))
	for rows, want := range map[string]string{
		"2,a,b\n3,a,c\n":                      `line 3: there is no submission "c"`,
		"2,a,b\n1,b,a\n":                      `line 3: battle "1" is already known with another result`,
		"2,a,b\n2,b,a\n" + won("a", "b", 100): `line 3: battle "2" is already known with another result`,
	} {
		_, err := importRows(t, store, rows, func(r *records.Rules) { r.AnchorRating = 5 })
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if after := must(importRows(t, store, "", nil)); must(store.Get("a")).Battles != 1 || after.Rules.AnchorRating != 1000 {
		t.Errorf("after the faults: %+v", after)
	}
}

func TestAnImportFromAPipeDoesNotLockOutItsWriter(t *testing.T) {
	store := newStore(t, "a", "b")
	reader, writer := io.Pipe()
	go func() {
		fmt.Fprintln(writer, "id,winner,loser") // returns once the import is reading
		all, err := store.All()
		if err == nil {
			fmt.Fprintf(writer, "1,%s,%s\n", all[0].ID, all[1].ID)
		}
		writer.CloseWithError(err)
	}()
	defer time.AfterFunc(time.Minute, func() { writer.CloseWithError(io.ErrNoProgress) }).Stop()
	imported, err := Import(t.Context(), store, []BattleFile{{"a pipe", reader}}, func(*records.Rules) {})
	if err != nil || imported.Added != 1 {
		t.Errorf("imported %+v, error %v", imported, err)
	}
}

func TestTheFloorWaitsForANewAnchor(t *testing.T) {
	store := newStore(t, "a", "b", "live")
	rows := won("a", "b", 2500) + won("b", "a", 2500) + won("live", "a", 1)
	first := must(importRows(t, store, rows, func(r *records.Rules) { r.Anchor, r.Floor = "live", new(950.0) }))
	if a := must(Protect(store, "a", false)); first.Deactivated != nil || a.Status != records.Deployed {
		t.Errorf("one battle deactivated %v: %+v", first.Deactivated, a)
	}
	if later := must(importRows(t, store, won("live", "a", 1000), nil)); len(later.Deactivated) != 2 {
		t.Errorf("deactivated %v", later.Deactivated)
	}
}

func TestANewAnchorLeavesTheRatingsOnShow(t *testing.T) {
	store := newStore(t, "a", "b", "live")
	must(importRows(t, store, won("a", "b", 750)+won("b", "a", 250), func(r *records.Rules) { r.Anchor, r.AnchorRating = "b", 1200 }))
	want := func(step, rows, standIn string, ofB, margin float64) {
		t.Helper()
		imported := must(importRows(t, store, rows, func(r *records.Rules) { r.Anchor, r.AnchorRating = "live", 1000 }))
		a, b := must(store.Get("a")), must(store.Get("b"))
		// Odds of 3 to 1 are 190.85 points.
		if a.Rating == nil || math.Abs(*b.Rating-ofB) > 0.02 || math.Abs(*a.Rating-*b.Rating-190.85) > 0.02 || a.Interval[1]-*a.Rating > margin ||
			imported.Rules.StandIn() != standIn || strings.Contains(imported.String(), "for now") != (standIn != "") {
			t.Fatalf("%s: a has %+v, b has %+v, and the import says %s", step, a.Standing, b.Standing, imported)
		}
	}
	want("no battle", "", "b", 1200, 25)
	want("one battle", won("live", "b", 1), "b", 1200, 25)
	want("a few", won("live", "b", 20)+won("b", "live", 20), "b", 1200, 25)
	want("enough to place it", won("live", "b", 150)+won("b", "live", 150), "", 1000, 50)
}

func TestARaterDoesNotUndoALaterOne(t *testing.T) {
	for rows, later := range map[string]func(*records.Rules){"more,b,a": nil, "": func(r *records.Rules) { r.AnchorRating = 5 }} {
		store := newStore(t, "a", "b")
		slow := NewRater(store)
		must(importRows(t, store, won("a", "b", 1000), nil))
		stale := must(slow.Rate())
		stale.Rated = -1
		must(importRows(t, store, rows, later))
		want := must(store.All())
		if err := slow.save(&stale, stale.Rules); err != nil || !reflect.DeepEqual(must(store.All()), want) {
			t.Errorf("after %q: error %v, and a has %+v", rows, err, must(store.Get("a")).Standing)
		}
	}
}

func TestLifeCycle(t *testing.T) {
	store := newStore(t, "good", "bad")
	expect := func(step string, want records.Status) {
		t.Helper()
		if good, bad := must(store.Get("good")), must(store.Get("bad")); bad.Status != want || good.Status != records.Deployed {
			t.Errorf("%s: bad is %s, want %s; good is %s", step, bad.Status, want, good.Status)
		}
	}
	must(importRows(t, store, won("good", "bad", 3000)+won("bad", "good", 1999), func(r *records.Rules) { r.Floor = new(1000.0) }))
	expect("4,999 battles", records.Deployed)
	if last := must(importRows(t, store, "last,bad,good\n", nil)); !slices.Equal(last.Deactivated, []string{"bad"}) {
		t.Errorf("deactivated %v", last.Deactivated)
	}
	expect("5,000 battles", records.Inactive)
	must(Protect(store, "bad", true))
	must(importRows(t, store, "", nil))
	expect("protected", records.Deployed)
	must(Protect(store, "bad", false))
	expect("no longer protected", records.Inactive)

	release := must(store.Claim("bad"))
	if _, err := Teardown(t.Context(), store, "bad"); err == nil {
		t.Error("a submission that another process works on was torn down")
	}
	release()
	must(Teardown(t.Context(), store, "bad"))
	must(Teardown(t.Context(), store, "bad"))
	must(Protect(store, "bad", true))
	expect("torn down", records.TornDown)
	if _, err := Teardown(t.Context(), store, "../unknown"); err == nil {
		t.Error("an unknown submission was torn down")
	}
}

// BenchmarkImport has 1,000 submissions, any two of which may have met, and a million battles with random ids.
func BenchmarkImport(b *testing.B) {
	random, ids := rand.New(rand.NewPCG(1, 2)), make([]string, 1000)
	for i := range ids {
		ids[i] = fmt.Sprintf("mistral-small-tune-s0-%06x", i)
	}
	var rows strings.Builder
	for range 1_000_000 {
		winner := random.IntN(len(ids))
		fmt.Fprintf(&rows, "%x%x,%s,%s\n", random.Uint64(), random.Uint64(), ids[winner], ids[(winner+1+random.IntN(len(ids)-1))%len(ids)])
	}
	for b.Loop() {
		b.StopTimer()
		store := newStore(b, ids...)
		b.StartTimer()
		must(importRows(b, store, rows.String(), nil))
	}
}
