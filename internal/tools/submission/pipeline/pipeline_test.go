package pipeline

import (
	"context"
	"errors"
	"io"
	"regexp"
	"testing"
	"testing/synctest"

	"bora/internal/tools/client"
)

// The stages need a whole bora, so cmd/bora tests them.

func TestIDsAreShortDNSLabels(t *testing.T) {
	for name, want := range map[string]string{
		"Mistral-Small-24B-Instruct-2501":  "mistral-sma-nstruct-2501",
		"12B__Chat.v2@main":                "b-chat-v2-main",
		"ten-letter-and-so-on-eleven-more": "ten-letter-eleven-more",
		"twenty-four-characters-x":         "twenty-four-characters-x",
		"../模型":                            "model",
	} {
		if id := NewID(name, "q4"); !regexp.MustCompile("^" + want + "-q4-[0-9a-f]{6}$").MatchString(id) {
			t.Errorf("%s: got %s", name, id)
		}
	}
}

func TestOnlyFaultsThatMayPassAreRetried(t *testing.T) {
	for fault, want := range map[error]int{
		&client.StatusError{Code: 503}: 5,
		&client.StatusError{Code: 429}: 5,
		io.ErrUnexpectedEOF:            5,
		&client.StatusError{Code: 400}: 1,
		errors.New("no verdict"):       1,
	} {
		synctest.Test(t, func(t *testing.T) {
			calls := 0
			err := retry(t.Context(), func(context.Context) error { calls++; return fault })
			if calls != want || !errors.Is(err, fault) {
				t.Errorf("%v: %d calls, error %v", fault, calls, err)
			}
		})
	}
}
