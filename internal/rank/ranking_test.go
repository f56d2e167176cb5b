package rank

import (
	"math"
	"slices"
	"strings"
	"testing"

	"bora/internal/prompt"
)

func TestCopiesAndLoopsRankWithTheBlankOnes(t *testing.T) {
	const earlier = "The ferry leaves at dawn, and the pilot will not wait for anyone who is late."
	chat := &prompt.Chat{Messages: []prompt.Message{{Role: "assistant", Content: earlier}, {Role: "assistant", Content: "All aboard!"}, {Role: "user", Content: "Wait!"}}}
	subject := Subject{Chat: chat, Input: prompt.Input{Text: earlier + "\nAll aboard!\nWait!"}}
	// From the likeliest down.
	texts := []string{
		" ", " " + earlier, strings.ToUpper(earlier[:60]), "all  aboard!", strings.Repeat("I am so sorry. ", 6), strings.Repeat("哈", 40),
		"The ferry leaves at dawn, so you have time for a coffee and a look at the harbour.", "Yes.", "All aboard the night boat!",
	}
	order := func(subject Subject) (indexes []int) {
		var candidates []Candidate
		for i, text := range texts {
			candidates = append(candidates, Candidate{Index: i, Text: text, Logprob: -float64(i)})
		}
		ranking := (&Panel{}).Begin(subject)
		if err := ranking.Finish(t.Context(), candidates, true); err != nil {
			t.Fatal(err)
		}
		ranking.Sort(candidates)
		for _, c := range candidates {
			indexes = append(indexes, c.Index)
		}
		return indexes
	}
	if got, want := order(subject), []int{6, 7, 8, 1, 2, 3, 4, 5, 0}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	// So may a schema or a choice.
	subject.Constrained = true
	if got, want := order(subject), []int{0, 1, 2, 3, 4, 5, 6, 7, 8}; !slices.Equal(got, want) {
		t.Errorf("under a constraint, got %v, want %v", got, want)
	}
	// A raw prompt may well ask for a copy.
	if got, want := order(Subject{Input: subject.Input}), []int{1, 2, 3, 4, 5, 6, 7, 8, 0}; !slices.Equal(got, want) {
		t.Errorf("for a raw prompt, got %v, want %v", got, want)
	}
}

// The values are torch.logit(torch.softmax(torch.tensor([1., 2., 4.], dtype=torch.float64), 0)).
func TestAClassIsWorthItsLogOdds(t *testing.T) {
	head, logits := Head{Labels: []string{"a", "b", "c"}}, []float64{1, 2, 4}
	for place, want := range []float64{-3.1269280110429722, -2.048587351573742, 1.686738312481777} {
		if got := head.Value(logits, place); math.Abs(got-want) > 1e-9 {
			t.Errorf("class %d: got %g, want %g", place, got, want)
		}
	}
	if got := (Head{Labels: head.Labels[:2]}).Value([]float64{-900, 900}, 1); got != 1800 {
		t.Errorf("a sure class has %g", got)
	}
	for _, problem := range []string{"regression", "multi_label_classification"} {
		head.ProblemType = problem
		if _, err := head.Place(""); err == nil || head.Value(logits, 1) != 2 {
			t.Errorf("%s: got %v and %g", problem, err, head.Value(logits, 1))
		}
	}
}
