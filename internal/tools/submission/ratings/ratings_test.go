package ratings

import (
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"testing"
)

func resultsOf(tallies []Tally) Results {
	var table Table
	for _, tally := range tallies {
		table.Set(tally)
	}
	return table.Results()
}

func fitOf(tallies []Tally, anchor string) map[string]Rating {
	return new(Fitter).Fit(resultsOf(tallies), anchor)
}

func TestAgreesWithStatsmodels(t *testing.T) {
	data, err := os.ReadFile("testdata/statsmodels.json")
	if err != nil {
		t.Fatal(err)
	}
	var want struct {
		Tallies []Tally
		Ratings map[string]Rating
	}
	if err := json.Unmarshal(data, &want); err != nil || len(want.Ratings) != 6 {
		t.Fatalf("%d ratings, error %v", len(want.Ratings), err)
	}
	// An arena comes to the same tallies by way of others, and perhaps of another anchor.
	var growing Table
	var warm Fitter
	for _, tally := range slices.Backward(want.Tallies) {
		growing.Set(Tally{tally.Winner, tally.Loser, 1e6, false})
		warm.Fit(growing.Results(), tally.Winner)
		growing.Set(tally)
	}
	for _, got := range []map[string]Rating{fitOf(want.Tallies, "anchor"), warm.Fit(growing.Results(), "anchor")} {
		for name, theirs := range want.Ratings {
			// Only our prior is between the two.
			if ours := got[name]; math.Abs(ours.Elo-theirs.Elo) > 0.01 || math.Abs(ours.Margin-theirs.Margin) > 0.002 {
				t.Errorf("%s: got %+v, want %+v", name, ours, theirs)
			}
		}
	}
}

func TestPlantedRatingsFallWithinTheirIntervals(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	planted := []float64{0, 20, -20, 75, -150, 300}
	inside, all := 0, 0
	for range 200 {
		var tallies []Tally
		// A ring, so that most players are rated only through others.
		for one := range planted {
			other, wins := (one+1)%len(planted), 0
			chance := 1 / (1 + math.Pow(10, (planted[other]-planted[one])/400))
			for range 1000 {
				if random.Float64() < chance {
					wins++
				}
			}
			tallies = append(tallies, Tally{fmt.Sprint(one), fmt.Sprint(other), wins, false}, Tally{fmt.Sprint(other), fmt.Sprint(one), 1000 - wins, false})
		}
		fit := fitOf(tallies, "0")
		for player := 1; player < len(planted); player++ {
			rating := fit[fmt.Sprint(player)]
			if all++; math.Abs(rating.Elo-planted[player]) <= rating.Margin {
				inside++
			}
			if rating.Margin > 40 {
				t.Fatalf("player %d: %+v", player, rating)
			}
		}
	}
	if share := float64(inside) / float64(all); share < 0.92 || share > 0.98 {
		t.Errorf("%.3f of the 95%% intervals hold the planted rating", share)
	}
}

func TestOddTournaments(t *testing.T) {
	fit := fitOf([]Tally{{"unbeaten", "anchor", 1000000, false}, {"anchor", "winless", 1000, false}, {"island", "other", 5000, false}}, "anchor")
	if len(fit) != 3 || fit["anchor"] != (Rating{}) {
		t.Errorf("got %v, want the anchor at 0 and no island", fit)
	}
	for name, sign := range map[string]float64{"unbeaten": 1, "winless": -1} {
		if r := fit[name]; !(sign*r.Elo > 1000 && sign*r.Elo < 4000 && r.Margin > sign*r.Elo && !math.IsInf(r.Margin, 0)) {
			t.Errorf("%s: %+v, want far from the anchor, finite and unsure", name, r)
		}
	}
	if fit := fitOf(nil, "anchor"); len(fit) != 1 {
		t.Errorf("with no battles: %v", fit)
	}
}

func TestATieIsHalfAWinEach(t *testing.T) {
	withTies := fitOf([]Tally{{"a", "anchor", 200, false}, {"a", "anchor", 200, true}}, "anchor")["a"]
	without := fitOf([]Tally{{"a", "anchor", 300, false}, {"anchor", "a", 100, false}}, "anchor")["a"]
	if math.Abs(withTies.Elo-400*math.Log10(3)) > 0.01 || math.Abs(withTies.Margin-without.Margin) > 1e-6 {
		t.Errorf("got %+v, want %+v", withTies, without)
	}
}

func TestPairsAreWorthMostWhereRatingsAreLeastCertain(t *testing.T) {
	tallies := []Tally{
		{"a", "b", 5000, true}, {"a", "c", 50, true}, {"unbeaten", "a", 5, false}, {"x", "y", 5000, true},
	}
	worth := map[string]float64{}
	contestants := []string{"a", "b", "c", "new", "unbeaten", "x"}
	for i, row := range new(Fitter).Worths(resultsOf(tallies), contestants) {
		for j, value := range row[:i] {
			worth[contestants[j]+" "+contestants[i]] = float64(value)
		}
	}
	// After n even battles between two players, one more is a share of 1/n of what is known.
	for pair, n := range map[string]float64{"a b": 5000, "a c": 50} {
		if math.Abs(worth[pair]*n-1) > 0.05 {
			t.Errorf("%s is worth %v, want about 1/%v", pair, worth[pair], n)
		}
	}
	for _, pair := range []string{"a new", "a unbeaten", "a x"} {
		if worth[pair] < 5*worth["a c"] || len(worth) != 15 {
			t.Errorf("%s is not preferred among %v", pair, worth)
		}
	}
}

// BenchmarkRefit is an arena's work after 100 more votes, with 1,000 submissions and a million battles.
func BenchmarkRefit(b *testing.B) {
	random, players := rand.New(rand.NewPCG(1, 2)), make([]string, 1000)
	for i := range players {
		players[i] = fmt.Sprint(i)
	}
	var table Table
	var rating, drawing Fitter
	counts := map[[2]int]int{}
	refitAfter := func(battles int) {
		for range battles {
			winner := random.IntN(len(players))
			pair := [2]int{winner, (winner + 1 + random.IntN(len(players)-1)) % len(players)}
			counts[pair]++
			table.Set(Tally{Winner: players[pair[0]], Loser: players[pair[1]], Count: counts[pair]})
		}
		results := table.Results()
		rating.Fit(results, players[0])
		drawing.Worths(results, players)
	}
	refitAfter(1e6)
	for b.Loop() {
		refitAfter(100)
	}
}
