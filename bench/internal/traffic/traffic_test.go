package traffic

import (
	"slices"
	"testing"
)

func TestPromptsPartWaysAtOnce(t *testing.T) {
	prompts := NewPrompts(64) // 56 usable ids, so two of them tell 3,136 prompts apart
	seen := map[[2]int32]bool{}
	for range 56 * 56 {
		ids := prompts.Next(40)
		if len(ids) != 40 || slices.Min(ids) < 8 || slices.Max(ids) >= 64 {
			t.Fatalf("prompt %v", ids)
		}
		if seen[[2]int32(ids)] {
			t.Fatalf("two prompts open with %v", ids[:2])
		}
		seen[[2]int32(ids)] = true
	}
}

func TestRunsDiffer(t *testing.T) {
	if first, second := NewPrompts(0).Next(8), NewPrompts(0).Next(8); slices.Equal(first, second) {
		t.Errorf("both runs open with %v", first)
	}
}
