package sampler

import (
	"slices"
	"strings"
	"testing"
)

func TestStopMatcher(t *testing.T) {
	for _, test := range []struct {
		stops, pieces, want []string
		stop                string
	}{
		{[]string{"\nUser:"}, []string{"Hi", "\n", "User", ":"}, []string{"Hi", "", "", ""}, "\nUser:"},
		{[]string{"\nUser:"}, []string{"\n", "Use", "ful"}, []string{"", "", "\nUseful"}, ""},
		{[]string{"Lond"}, []string{" in", " London"}, []string{" in", " "}, "Lond"},
		{[]string{"re", "he"}, []string{"there"}, []string{"t"}, "he"},
		{[]string{"he", "re"}, []string{"there"}, []string{"t"}, "he"},
		{[]string{"####\n", "####"}, []string{"a####\n"}, []string{"a"}, "####"},
		{[]string{"aab"}, []string{"aa", "a", "b"}, []string{"", "a", ""}, "aab"},
		{[]string{"\n"}, []string{"\n"}, []string{""}, "\n"},
		{[]string{""}, []string{"a"}, []string{"a"}, ""},
	} {
		matcher := NewStopMatcher(test.stops)
		var shown []string
		var stop string
		for _, piece := range test.pieces {
			var text string
			text, stop = matcher.Feed(piece)
			shown = append(shown, text)
		}
		if !slices.Equal(shown, test.want) || stop != test.stop {
			t.Errorf("%q in %q: got %q and stop %q", test.stops, test.pieces, shown, stop)
		}
	}
}

func TestSkippedStopDoesNotFireLater(t *testing.T) {
	matcher := NewStopMatcher([]string{"\n", "\nYou:"})
	shown := matcher.Skip("a\n")
	text, stop := matcher.Feed("b")
	if shown+text != "a\nb" || stop != "" {
		t.Errorf("got %q and stop %q", shown+text, stop)
	}
	shown = matcher.Skip("c\nYo")
	if text, stop = matcher.Feed("u:"); shown+text != "c" || stop != "\nYou:" {
		t.Errorf("got %q and stop %q", shown+text, stop)
	}
}

func TestClonesAreIndependent(t *testing.T) {
	first := NewStopMatcher([]string{"ab"})
	second := first.Clone()
	first.Feed("a")
	if text, stop := second.Feed("b"); text != "b" || stop != "" {
		t.Errorf("got %q and stop %q", text, stop)
	}
}

// The most and the longest stopping words that a request may have, one of them
// always about to match.
func BenchmarkStopMatcherAtTheLimits(b *testing.B) {
	stops := slices.Repeat([]string{"aX" + strings.Repeat("x", 1022)}, 255)
	matcher := NewStopMatcher(append(stops, strings.Repeat("a", 1023)+"b"))
	for b.Loop() {
		matcher.Feed("aaaa")
	}
}

func FuzzStopMatcher(f *testing.F) {
	f.Add("abababc", "ababc", uint8(1))
	f.Add("no match #", "##", uint8(3))
	f.Fuzz(func(t *testing.T, reply, stop string, size uint8) {
		if stop == "" {
			t.Skip("an empty stop string never matches")
		}
		matcher := NewStopMatcher([]string{stop})
		var shown string
		for piece := range slices.Chunk([]byte(reply), int(size)+1) {
			text, matched := matcher.Feed(string(piece))
			if shown += text; matched != "" {
				break
			}
		}
		if want, _, _ := strings.Cut(reply, stop); shown+matcher.Flush() != want {
			t.Errorf("got %q, want %q", shown, want)
		}
	})
}
