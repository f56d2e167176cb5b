package bench

import (
	"encoding/json"
	"io"
	"os"
	"reflect"
	"strings"
	"testing"
)

func readFile(t testing.TB, name string) []byte {
	data, err := os.ReadFile(name)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestPublishedFiguresAreReproduced(t *testing.T) {
	var records []struct {
		Summary
		Stress StressResult
	}
	if err := json.Unmarshal(readFile(t, "testdata/published.json"), &records); err != nil || len(records) != 5 {
		t.Fatalf("%d records, error %v", len(records), err)
	}
	for i, record := range records {
		var ours Summary
		for _, latency := range record.Latencies {
			ours.add(latency)
		}
		if *ours.Throughput3p7s != *record.Throughput3p7s {
			t.Errorf("record %d: throughput_3p7s is %v, want %v", i, *ours.Throughput3p7s, *record.Throughput3p7s)
		}
		if got := newStressResult(record.Stress.Seconds, nil); !reflect.DeepEqual(*got, record.Stress) {
			t.Errorf("record %d: stress is %v, mean %v; want %v", i, got.Percentiles, *got.Mean, record.Stress.Percentiles)
		}
	}
}

func TestVersion1IsReadWithNothingLost(t *testing.T) {
	for _, name := range []string{"testdata/summary-v1.json", "testdata/summary-v1-live.json"} {
		stored := readFile(t, name)
		summaries, err := ParseSummaries(append([]byte("\ufeff"), stored...))
		if err != nil {
			t.Fatal(err)
		}
		written, err := json.Marshal(summaries[0])
		var want, got any
		if err != nil || json.Unmarshal(stored, &want) != nil || json.Unmarshal(written, &got) != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s was written back as %s, error %v", name, written, err)
		}
	}
}

func TestARecordOfLatenciesAloneGetsItsHeadline(t *testing.T) {
	summaries, err := ParseSummaries([]byte(`{"latencies": [{"batch_size": 9, "latency_mean": 4.7}, {"batch_size": 1, "latency_mean": 2.7}]}`))
	if err != nil {
		t.Fatal(err)
	}
	// Halfway is a batch size of 5, and 5 / 3.7 = 1.351.
	if got := summaries[0].headline(); got != "1.35" {
		t.Errorf("the headline is %q, want 1.35", got)
	}
}

func TestAMissingThroughputFollowsFromTheLatency(t *testing.T) {
	for record, want := range map[string]string{
		`{"latencies": [{"batch_size": 6, "latency_mean": 4}]}`:                           "1.500",
		`{"latencies": [{"batch_size": 6, "latency_mean": 4, "throughput": 1.25}]}`:       "1.250",
		`{"latencies": [{"batch_size": 6, "latency_mean": 4}], "settings": {"think": 8}}`: "0.500",
	} {
		var page strings.Builder
		summaries, err := ParseSummaries([]byte(record))
		if err == nil {
			err = WriteReport(&page, summaries)
		}
		if err != nil || !strings.Contains(page.String(), want+" requests/s at 4.000 s") {
			t.Errorf("%s is not plotted at %s; error %v", record, want, err)
		}
	}
}

func TestBadSummaries(t *testing.T) {
	for input, want := range map[string]string{
		``:                                     "empty",
		`[null]`:                               "no latencies",
		`{"name": "x"}`:                        "no latencies",
		`{"latencies": [{"batch_size": 1}]}`:   "needs a latency_mean",
		`{"latencies": [{"latency_mean": 1}]}`: "a batch_size or throughput",
		`<html>`:                               "not a profile summary",
		`{"version": 2, "latencies": "x"}`:     "version 2",
	} {
		_, err := ParseSummaries([]byte(input))
		wantError(t, err, want)
	}
}

func TestReportKeepsTextAsText(t *testing.T) {
	summaries, err := ParseSummaries(readFile(t, "testdata/summary-v1.json"))
	if err != nil {
		t.Fatal(err)
	}
	summary := summaries[0]
	summary.Label, summary.Model, summary.Failure, summary.Complete = "<script>a", "<script>b", "<script>c", false
	var page strings.Builder
	if err := WriteReport(&page, []*Summary{summary, summary}); err != nil {
		t.Fatal(err)
	}
	for text, want := range map[string]int{
		"<script": 0, "ZgotmplZ": 0, "&lt;script&gt;c": 2, "<polyline": 2, "<circle": 2 * len(summary.Latencies),
	} {
		if got := strings.Count(page.String(), text); got != want {
			t.Errorf("the page has %d of %q, want %d", got, text, want)
		}
	}
}

func FuzzParseSummaries(f *testing.F) {
	f.Add(readFile(f, "testdata/summary-v1.json"))
	f.Add([]byte(`[{"latencies": [{"throughput": 1e308, "latency_mean": -1}]}]`))
	f.Fuzz(func(t *testing.T, data []byte) {
		if summaries, err := ParseSummaries(data); err == nil {
			if err := WriteReport(io.Discard, summaries); err != nil {
				t.Error(err)
			}
		}
	})
}
