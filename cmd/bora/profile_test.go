package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"bora/bench"
	"bora/internal/testkit/testmodel"
)

func TestProfileStartsItsOwnServer(t *testing.T) {
	folder := t.TempDir()
	config, summary, report := filepath.Join(folder, "c.yaml"), filepath.Join(folder, "s.json"), filepath.Join(folder, "r.html")
	// None of these may shorten the work.
	writeTestFile(t, config, `generation_params: {stopping_words: [e, " "], max_input_tokens: 8, max_output_tokens: 2, best_of: 5}`)
	t.Setenv("BORA_API_KEY", "secret")
	table := runBora(t, "profile", "--model", testmodel.Dir(), "--profile", "q4", "--device", "cpu", "--threads", "1", "--config", config,
		"--best_of_n", "2", "--batches", "1,3", "--samples", "4", "--input_tokens", "48", "--output-tokens", "6", "--summary", summary)

	data, _ := os.ReadFile(summary)
	summaries, err := bench.ParseSummaries(data)
	if err != nil {
		t.Fatal(err)
	}
	if s := summaries[0]; !s.Complete || s.Profile != "q4" || len(s.Latencies) != 2 || s.Latencies[1].PromptTokensMean != 48 ||
		s.Latencies[1].CacheHitRate != 0 || !strings.Contains(table, "throughput_3p7s") {
		t.Errorf("table:\n%s\nsummary: %s", table, data)
	}

	runBora(t, "profile", "--report", report, summary, summary)
	if page, _ := os.ReadFile(report); strings.Count(string(page), "<polyline") != 2 {
		t.Errorf("report: %s", page)
	}
	wantBoraToFail(t, "would overwrite", "profile", "--report", summary, summary)
	wantBoraToFail(t, "cannot write", "profile", "--model", "unused", "--summary", filepath.Join(folder, "missing", "s.json"))
	wantBoraToFail(t, "no such folder", "stress", "--model", filepath.Join(folder, "missing"))
}

func TestProfileHoldsLiveChats(t *testing.T) {
	summary := filepath.Join(t.TempDir(), "s.json")
	table := runBora(t, "profile", "--model", testmodel.Dir(), "--device", "cpu", "--threads", "1", "--summary", summary,
		"--turns", "6", "--think", "0", "--batches", "2", "--best-of-n", "2",
		"--input-tokens", "240", "--truncate-step", "160", "--turn-tokens", "20", "--output-tokens", "4")
	data, _ := os.ReadFile(summary)
	summaries, err := bench.ParseSummaries(data)
	if err != nil {
		t.Fatal(err)
	}
	if l := summaries[0].Latencies[0]; l.Requests != 12 || l.PromptTokensMean < 80 || l.CacheHitRate < 0.3 ||
		!strings.Contains(table, "live_chats_3p7s") {
		t.Errorf("table:\n%s\nsummary: %s", table, data)
	}
}

func writeTestFile(t *testing.T, path, text string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}
