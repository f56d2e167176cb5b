package deployer

import (
	"bytes"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"bora/internal/tools/submission/records"
	"bora/internal/tools/submission/spec"
)

func TestWarningsAreReadFromTheLog(t *testing.T) {
	var log bytes.Buffer
	for _, logger := range []*slog.Logger{slog.New(slog.NewTextHandler(&log, nil)), slog.New(slog.NewJSONHandler(&log, nil))} {
		logger.Info("level=WARN msg=no", "level", "info")
		logger.Warn(`a "quoted" word`, "adapter", "tuned")
		logger.Warn("short")
		log.WriteString("a progress line\n")
	}
	root := t.TempDir()
	check(t, os.Mkdir(filepath.Join(root, "base"), 0o700))
	check(t, os.WriteFile(filepath.Join(root, "base", logFile), log.Bytes(), 0o600))
	const ofAdapter = `a "quoted" word adapter=tuned`
	for id, c := range map[string]struct {
		place records.Deployment
		want  []string
	}{
		"base":  {records.Deployment{Kind: spec.Local}, []string{ofAdapter, "short", ofAdapter, "short"}},
		"tuned": {records.Deployment{Kind: spec.Adapter, Base: "base"}, []string{ofAdapter, ofAdapter}},
	} {
		d, err := New(c.place, id, filepath.Join(root, id), "")
		check(t, err)
		if got, err := d.Warnings(t.Context()); err != nil || !slices.Equal(got, c.want) {
			t.Errorf("%s: got %q, error %v", id, got, err)
		}
	}
}
