package bench

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"bora/bench/internal/report"
)

// WriteReport writes one HTML page, which needs no other file, that plots the
// latency of each summary against its throughput.
func WriteReport(w io.Writer, summaries []*Summary) error {
	if len(summaries) == 0 {
		return errors.New("a report needs at least one summary")
	}
	runs := make([]report.Run, len(summaries))
	for i, summary := range summaries {
		runs[i] = report.Run{
			Label:     cmp.Or(summary.Label, summary.Model, fmt.Sprintf("Run %d", i+1)),
			Details:   summary.details(),
			Headline:  summary.headline(),
			LiveChats: summary.liveChats(),
		}
		if summary.Version > 0 && !summary.Complete {
			runs[i].Warning = "This run is incomplete. " + summary.Failure
		}
		runs[i].Chats = summary.Settings.Turns > 0
		for _, l := range summary.Latencies {
			row := report.Row{Batch: l.BatchSize, Figures: report.Figures(l.Figures)}
			if row.Throughput == 0 {
				row.Throughput, runs[i].Derived = summary.throughputAt(float64(l.BatchSize), l.LatencyMean), true
			}
			if l.FullWindow != nil {
				row.FullWindow = new(report.Figures(*l.FullWindow))
			}
			runs[i].Rows = append(runs[i].Rows, row)
		}
	}
	tellApart(runs)
	return report.Write(w, runs, targetLatency)
}

// tellApart numbers the runs that have the same label.
func tellApart(runs []report.Run) {
	counts := map[string]int{}
	for _, run := range runs {
		counts[run.Label]++
	}
	for i := range runs {
		if counts[runs[i].Label] > 1 {
			runs[i].Label += fmt.Sprintf(" (run %d)", i+1)
		}
	}
}

// details says in one line what was measured, and on what.
func (s *Summary) details() string {
	parts := []string{s.Model, s.Profile}
	for _, name := range slices.Sorted(maps.Keys(s.GPUCounts)) {
		parts = append(parts, fmt.Sprintf("%d × %s", s.GPUCounts[name], name))
	}
	if len(s.GPUCounts) == 0 {
		parts = append(parts, s.Device)
	}
	if w := s.Settings.Workload; w.BestOf > 0 {
		parts = append(parts, fmt.Sprintf("best of %d, %d tokens in, %d out", w.BestOf, w.InputTokens, w.OutputTokens))
	}
	if think := s.Settings.Think; think != nil {
		parts = append(parts, fmt.Sprintf("live chats with %v s between turns", *think))
	} else if s.Settings.Turns > 0 {
		parts = append(parts, fmt.Sprintf("chats of %d turns", s.Settings.Turns))
	}
	if names := s.Settings.Names; len(names) > 0 {
		parts = append(parts, "spread over "+strings.Join(names, ", "))
	}
	if step := s.Settings.TruncateStep; step != nil {
		parts = append(parts, fmt.Sprintf("truncate_step %d", *step))
	}
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), " · ")
}
