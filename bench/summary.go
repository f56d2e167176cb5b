package bench

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"text/tabwriter"
	"time"

	"bora/bench/internal/stats"
	"bora/internal/textfile"
)

const (
	// summaryVersion rises when a field changes its meaning; new fields leave it alone.
	summaryVersion = 1
	// targetLatency is the mean latency, in seconds, of the headline figure.
	targetLatency = 3.7
)

// Summary is the result of a profile, and as JSON a stored format.
type Summary struct {
	Version   int       `json:"version"`
	Timestamp time.Time `json:"timestamp,omitzero"`
	// Label names the run in a report.
	Label string `json:"label,omitempty"`
	// Complete is false while sizes remain to be measured. Failure says what ended such a run.
	Complete bool   `json:"complete"`
	Failure  string `json:"failure,omitempty"`

	// Protocol is "grpc" or "openai". What a server does not tell is left empty.
	Protocol      string `json:"protocol,omitempty"`
	Model         string `json:"model,omitempty"`
	Profile       string `json:"profile,omitempty"`
	Device        string `json:"device,omitempty"`
	ServerVersion string `json:"server_version,omitempty"`
	// GPUCounts holds the cards of one replica, by product name.
	GPUCounts map[string]int `json:"gpu_counts"`

	Settings Settings `json:"settings"`
	// Latencies is in order of batch size.
	Latencies []Latency `json:"latencies"`
	// Throughput3p7s is the batch size at a mean latency of 3.7 s, divided by 3.7
	// plus the mean pause of live chats. It is nil outside the measured range.
	Throughput3p7s *float64 `json:"throughput_3p7s"`
	// LiveChats3p7s is that batch size, for a run of live chats.
	LiveChats3p7s *float64 `json:"live_chats_3p7s,omitempty"`
}

// Latency is the result at one batch size.
type Latency struct {
	BatchSize int `json:"batch_size"`
	Figures
	// FullWindow covers only the turns of chats that had outgrown their window.
	FullWindow *Figures `json:"full_window,omitempty"`
}

// Figures describe a set of requests, in seconds and requests a second.
type Figures struct {
	Throughput       float64 `json:"throughput"`
	LatencyMean      float64 `json:"latency_mean"`
	LatencyP50       float64 `json:"latency_p50"`
	LatencyP90       float64 `json:"latency_p90"`
	Requests         int     `json:"requests"`
	PromptTokensMean float64 `json:"prompt_tokens_mean"`
	// CacheHitRate is the share of prompt tokens that the server says were cached.
	CacheHitRate float64 `json:"cache_hit_rate"`
}

func newSummary(s *session, settings Settings) *Summary {
	summary := &Summary{
		Version:       summaryVersion,
		Timestamp:     time.Now().UTC().Truncate(time.Second),
		Protocol:      "grpc",
		Model:         s.model,
		Profile:       s.about.Profile,
		Device:        s.about.DeviceName,
		ServerVersion: s.about.Version,
		GPUCounts:     map[string]int{},
		Settings:      settings,
		Latencies:     []Latency{},
	}
	if s.openAI {
		summary.Protocol = "openai"
	}
	if s.about.DeviceKind == "cuda" {
		summary.GPUCounts[s.about.DeviceName] = 1
	}
	return summary
}

// hasNoPlace is true of a result that could only be plotted at zero.
func hasNoPlace(l Latency) bool { return l.LatencyMean <= 0 || l.BatchSize <= 0 && l.Throughput <= 0 }

func byBatchSize(a, b Latency) int { return a.BatchSize - b.BatchSize }

func (s *Summary) add(result Latency) {
	s.Latencies = append(s.Latencies, result)
	slices.SortFunc(s.Latencies, byBatchSize)
	s.interpolate()
}

// interpolate sets the figures at 3.7 s from the sorted latencies.
func (s *Summary) interpolate() {
	points := make([]stats.Point, len(s.Latencies))
	for i, latency := range s.Latencies {
		points[i] = stats.Point{Batch: latency.BatchSize, Latency: latency.LatencyMean}
	}
	s.Throughput3p7s, s.LiveChats3p7s = nil, nil
	clients, ok := stats.BatchAt(points, targetLatency)
	if !ok {
		return
	}
	if s.Settings.Think != nil {
		s.LiveChats3p7s = new(stats.Round(clients, 1))
	}
	s.Throughput3p7s = new(stats.Round(s.throughputAt(clients, targetLatency), 2))
}

// throughputAt is the requests a second of a closed loop whose replies take this many seconds.
func (s *Summary) throughputAt(clients, latency float64) float64 {
	if think := s.Settings.Think; think != nil {
		latency += *think
	}
	return clients / latency
}

// ParseSummaries reads one summary or a JSON list of them. A record without a
// version is taken for another system's, of which only latencies is required.
func ParseSummaries(data []byte) ([]*Summary, error) {
	data, err := textfile.DecodeBytes(data)
	if err != nil {
		return nil, err
	}
	if data = bytes.TrimSpace(data); !bytes.HasPrefix(data, []byte("[")) {
		data = slices.Concat([]byte("["), data, []byte("]"))
	}
	var summaries []*Summary
	err = json.Unmarshal(data, &summaries)
	for _, summary := range summaries {
		// A later version may well be why the rest did not decode.
		if summary != nil && summary.Version > summaryVersion {
			return nil, fmt.Errorf("the summary has version %d, and this release reads up to %d", summary.Version, summaryVersion)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("not a profile summary: %w", err)
	}
	if len(summaries) == 0 {
		return nil, errors.New("not a profile summary: it is empty")
	}
	for _, summary := range summaries {
		if summary == nil || len(summary.Latencies) == 0 {
			return nil, errors.New("not a profile summary: it has no latencies")
		}
		if summary.Version == 0 && slices.ContainsFunc(summary.Latencies, hasNoPlace) {
			return nil, errors.New("not a profile summary: each of its latencies needs a latency_mean, and a batch_size or throughput")
		}
		slices.SortFunc(summary.Latencies, byBatchSize)
		if summary.Throughput3p7s == nil {
			summary.interpolate()
		}
	}
	return summaries, nil
}

// headline gives throughput_3p7s, or the reason why there is none.
func (s *Summary) headline() string {
	switch {
	case s.Throughput3p7s != nil:
		return fmt.Sprintf("%.2f", *s.Throughput3p7s)
	case len(s.Latencies) > 0 && s.Latencies[0].LatencyMean > targetLatency:
		return "none (the smallest batch size took over 3.7 s)"
	default:
		return "none (no batch size took as long as 3.7 s)"
	}
}

// liveChats gives live_chats_3p7s, or nothing for a run of another kind.
func (s *Summary) liveChats() string {
	switch {
	case s.Settings.Think == nil:
		return ""
	case s.LiveChats3p7s == nil:
		return "none"
	default:
		return fmt.Sprint(*s.LiveChats3p7s)
	}
}

// WriteTable prints the results for a person to read.
func (s *Summary) WriteTable(w io.Writer) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', tabwriter.AlignRight)
	clients := "batch size"
	if s.Settings.Think != nil {
		clients = "live chats"
	}
	fmt.Fprintln(table, clients+"\trequests\trequests/s\tmean s\tp50 s\tp90 s\tprompt tokens\tcached\t")
	row := func(name any, f Figures) {
		fmt.Fprintf(table, "%v\t%d\t%.3f\t%.3f\t%.3f\t%.3f\t%.0f\t%.1f%%\t\n",
			name, f.Requests, f.Throughput, f.LatencyMean, f.LatencyP50, f.LatencyP90, f.PromptTokensMean, 100*f.CacheHitRate)
	}
	for _, latency := range s.Latencies {
		row(latency.BatchSize, latency.Figures)
		if latency.FullWindow != nil {
			row("window full", *latency.FullWindow)
		}
	}
	fmt.Fprintln(table, "throughput_3p7s:", s.headline())
	if chats := s.liveChats(); chats != "" {
		fmt.Fprintln(table, "live_chats_3p7s:", chats)
	}
	return table.Flush()
}
