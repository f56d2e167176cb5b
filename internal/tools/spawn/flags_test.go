package spawn

import (
	"strings"
	"testing"
)

func TestADefaultGivesWayToTheSameFlag(t *testing.T) {
	for flags, want := range map[string]string{
		"--pprof":                        "serve --http=127.0.0.1:0 --grpc=127.0.0.1:0 --log-level=warn --pprof",
		"--http a:1 --log_level=info":    "serve --grpc=127.0.0.1:0 --http a:1 --log_level=info",
		"--grpc=a:1 --name=--http=a:2 x": "serve --http=127.0.0.1:0 --log-level=warn --grpc=a:1 --name=--http=a:2 x",
	} {
		if got := strings.Join(Arguments(WithDefaults(strings.Fields(flags), "--log-level=warn")), " "); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestCutFlag(t *testing.T) {
	value, rest := CutFlag(strings.Fields("--reward-model=a --pprof --reward_model b=c --reward-models d"), "--reward-model")
	if value != "b=c" || strings.Join(rest, " ") != "--pprof --reward-models d" {
		t.Errorf("got %q and %q", value, rest)
	}
}
