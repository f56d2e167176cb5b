// Package report draws profiles as one HTML page with an inline SVG plot and no
// script. It keeps no state.
package report

import (
	_ "embed"
	"fmt"
	"html/template"
	"io"
	"math"
	"slices"
	"strconv"
)

//go:embed report.html
var pageSource string

// Run is one curve with its table.
type Run struct {
	Label, Details, Headline, Warning string
	// Chats says that the run's requests were the turns of chats.
	Chats bool
	// Derived says that a throughput was not recorded, and follows from the latency.
	Derived bool
	// LiveChats is how many the server carries at the target. It is empty unless the chats were live.
	LiveChats string
	Rows      []Row
}

// Row is the result at one batch size.
type Row struct {
	Batch int
	Figures
	// FullWindow is nil, or covers the turns that had outgrown their window.
	FullWindow *Figures
}

// Figures are in requests a second and seconds. A latency of 0 is one that is not known.
type Figures struct {
	Throughput, LatencyMean, LatencyP50, LatencyP90 float64
	Requests                                        int
	PromptTokensMean, CacheHitRate                  float64
}

// The plot stretches and its text does not, so positions are percentages of its sides.
// These are its least size in pixels.
const plotWidth, plotHeight = 260, 380

// Okabe and Ito's colours, which stay apart for colour-blind readers. Further
// curves repeat them with another dash.
var (
	colours = []string{"#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"}
	dashes  = []string{"none", "8 4", "2 4"}
)

// axis maps values from 0 to limit onto positions from start to end.
type axis struct{ limit, step, start, end float64 }

// newAxis reaches past most, in at most six steps of 1, 2 or 5 times a power of ten.
func newAxis(most, start, end float64) axis {
	most = min(max(most, 1e-6), 1e12) * 1.03
	power := math.Pow(10, math.Floor(math.Log10(most/6)))
	step := power
	for _, factor := range []float64{2, 5, 10} {
		if most/step > 6 {
			step = factor * power
		}
	}
	return axis{limit: math.Ceil(most/step) * step, step: step, start: start, end: end}
}

// At is the position of a value.
func (a axis) At(value float64) float64 {
	return math.Round(100*(a.start+(a.end-a.start)*value/a.limit)) / 100
}

type tick struct {
	At    float64
	Label string
}

// Ticks are the labelled positions.
func (a axis) Ticks() []tick {
	ticks := make([]tick, int(math.Round(a.limit/a.step))+1)
	for i := range ticks {
		value := float64(i) * a.step
		ticks[i] = tick{a.At(value), strconv.FormatFloat(value, 'g', 6, 64)}
	}
	return ticks
}

type curve struct {
	Run
	Colour, Dash string
}

// Write draws the runs, and a line at the latency of target seconds.
func Write(w io.Writer, runs []Run, target float64) error {
	var throughput, latency float64
	curves := make([]curve, len(runs))
	for i, run := range runs {
		curves[i] = curve{run, colours[i%len(colours)], dashes[i/len(colours)%len(dashes)]}
		for _, row := range run.Rows {
			throughput, latency = max(throughput, row.Throughput), max(latency, row.LatencyMean, row.LatencyP90)
		}
	}
	// A target far above every result would flatten the curves.
	showTarget := latency > target/3
	if showTarget {
		latency = max(latency, target)
	}
	page, err := template.New("report").Funcs(template.FuncMap{
		"figure": func(value float64) string {
			if value == 0 {
				return "–"
			}
			return fmt.Sprintf("%.3f", value)
		},
		"percent": func(share float64) string { return fmt.Sprintf("%.0f%%", 100*share) },
	}).Parse(pageSource)
	if err != nil {
		return err
	}
	x, y := newAxis(throughput, 0, 100), newAxis(latency, 100, 0)
	return page.Execute(w, map[string]any{
		"Curves": curves, "Target": target, "ShowTarget": showTarget, "X": x, "Y": y, "Labels": placeLabels(curves, x, y),
		"AnyLive": slices.ContainsFunc(runs, func(run Run) bool { return run.LiveChats != "" }),
	})
}
