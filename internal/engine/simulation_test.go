package engine

import (
	"flag"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"bora/internal/checkpoint"
	"bora/internal/device"
	"bora/internal/tools/doctor"
)

var doctorReport = flag.String("doctor", "", "a `file` from bora doctor --json, whose timings BenchmarkSimulatedThroughput uses too")

// The shapes that Mistral Small 24B and Mistral Nemo 12B share.
const (
	mistralLayers, mistralHidden, mistralVocabulary = 40, 5120, 131072
	mistralQueries, mistralKeys                     = 4096, 1024
	// In int8, each head of 128 has a scale of 4 bytes.
	kvBytesPerToken = mistralLayers * 2 * (mistralKeys + mistralKeys/128*4)
)

const targetLatency = 3.7

// load is one of the two headline jobs.
type load struct {
	name, profile       string
	inner, promptTokens int
	bitsPerWeight       float64
}

var (
	load24B = load{name: "24b", profile: "s0", inner: 32768, promptTokens: 1024, bitsPerWeight: 8}
	load12B = load{name: "12b", profile: "q4", inner: 14336, promptTokens: 1280, bitsPerWeight: 4.375}
)

// costs are the seconds that the parts of a step take.
type costs struct {
	// layers is all the linear layers but the head, and head is by outputs.
	layers, head func(rows int) float64
	// Attention takes the longer of reading each group's keys and values once, and its
	// arithmetic, which goes by pairs of a query and a key. Both are over all layers.
	perKey, perPair float64
}

// rates are a card's, in bytes and in dense int8 operations per second. Its float16 rate is half that.
type rates struct{ bytes, operations float64 }

var (
	a100 = rates{2039e9, 624e12}
	l40s = rates{864e9, 733e12}
	h100 = rates{3350e9, 1979e12}
)

// costs has each product take the longer of reading its weights and multiplying whole tiles of so many rows.
func (r rates) costs(l load, tile float64) costs {
	product := func(weights, bits float64) func(int) float64 {
		return func(rows int) float64 {
			return max(weights*bits/8/r.bytes, 2*weights*math.Ceil(float64(rows)/tile)*tile/r.operations)
		}
	}
	return costs{
		layers:  product(float64(mistralLayers*mistralHidden*(2*mistralQueries+2*mistralKeys+3*l.inner)), l.bitsPerWeight),
		head:    product(mistralVocabulary*mistralHidden, 8),
		perKey:  kvBytesPerToken / r.bytes,
		perPair: mistralLayers * 4 * mistralQueries / (r.operations / 2),
	}
}

// measuredCosts reads the chosen candidates' timings. Between the sizes that were timed it draws straight lines.
func measuredCosts(t testing.TB, report doctor.Report, l load) costs {
	named := func(prefix string) []doctor.Timing {
		found := slices.DeleteFunc(slices.Clone(report.Timings), func(t doctor.Timing) bool { return t.Unused || !strings.HasPrefix(t.Name, prefix) })
		if len(found) < 1 {
			t.Fatalf("the report has no timings of %s", prefix)
		}
		slices.SortFunc(found, func(a, b doctor.Timing) int { return a.Rows - b.Rows })
		return found
	}
	product := func(profile, layer string) func(int) float64 {
		points := append([]doctor.Timing{{}}, named("products/"+profile+"/"+layer)...)
		return func(rows int) float64 {
			i := 1
			for i < len(points)-1 && points[i].Rows < rows {
				i++
			}
			low, high := points[i-1].Seconds+points[i-1].InputSeconds, points[i].Seconds+points[i].InputSeconds
			return low + (high-low)*float64(rows-points[i-1].Rows)/float64(points[i].Rows-points[i-1].Rows)
		}
	}
	qkv, out := product(l.profile, "qkv"), product(l.profile, "out")
	up, down := product(l.profile, "gate-up-"+l.name), product(l.profile, "down-"+l.name)
	var attention rates
	for _, timing := range named("attend/") {
		attention = rates{max(attention.bytes, timing.BytesPerSecond), max(attention.operations, 2*timing.OperationsPerSecond)}
	}
	c := attention.costs(l, 1)
	c.layers = func(rows int) float64 { return mistralLayers * (qkv(rows) + out(rows) + up(rows) + down(rows)) }
	c.head = product("s0", "head")
	return c
}

func (c costs) of(b *device.Batch) float64 {
	seconds := c.layers(len(b.Tokens))
	if len(b.Outputs) > 0 {
		seconds += c.head(len(b.Outputs))
	}
	var keys, pairs float64
	for _, group := range b.Groups {
		shared := float64(len(group.Shared) * pageTokens)
		keys += shared
		for _, span := range group.Spans {
			keys += float64(span.Position+span.Rows) - shared
			pairs += float64(span.Rows) * (float64(span.Position) + float64(span.Rows+1)/2)
		}
	}
	return seconds + max(keys*c.perKey, pairs*c.perPair)
}

func (c costs) levels() []int {
	return Levels(2048, func(rows int) time.Duration { return time.Duration(c.layers(rows) * 1e9) })
}

// limit is the requests per second that no scheduler can pass: every row and output
// at the price of a full step's, and no attention but a request's own.
func (c costs) limit(l load) float64 {
	prompt, steps := float64(l.promptTokens), 63.0
	keys := prompt + steps*(prompt+8*(steps+1)/2)
	pairs := prompt*(prompt+1)/2 + 8*steps*(prompt+(steps+1)/2)
	return 1 / ((prompt+8*steps)*c.layers(2048)/2048 + 8*64*c.head(1024)/1024 + max(keys*c.perKey, pairs*c.perPair))
}

// virtualCard runs steps one after another on a clock that only waiting moves.
type virtualCard struct {
	countingRunner
	costs
	hostPages int
	now       float64
	ends      []float64
}

func (v *virtualCard) Submit(b *device.Batch) error {
	v.ends = append(v.ends, slices.Max(append(v.ends, v.now))+v.of(b))
	return v.countingRunner.Submit(b)
}

func (v *virtualCard) Wait() ([]device.Sample, error) {
	v.now, v.ends = max(v.now, v.ends[0]), v.ends[1:]
	return v.countingRunner.Wait()
}

// meanLatency is closedLoopLatency without a prefix cache.
func meanLatency(t testing.TB, c costs, l load, levelled bool, clients int) float64 {
	limits := Limits{Rows: 2048, Outputs: 1024, Pages: 130 * clients}
	if levelled {
		limits.Levels = c.levels()
	}
	card := &virtualCard{costs: c}
	return closedLoopLatency(&rig{Lane: newLane(Model{Runner: card, Limits: limits}, false, true), t: t}, card, l, clients)
}

// closedLoopLatency is that of clients who start together and each send a new best-of-8 request
// as soon as they have their last reply, as `bora profile` does. Their first is a warm-up.
func closedLoopLatency(r *rig, card *virtualCard, l load, clients int) float64 {
	const rounds = 5
	jobs, sent := make([]*job, clients), make([]float64, clients)
	var total float64
	for finished := 0; finished < rounds*clients; r.step() {
		for i, j := range jobs {
			if j != nil && j.live > 0 {
				continue
			}
			if j != nil {
				r.scheduler.keepOnly(j, 0)
				if finished++; finished > clients && finished <= rounds*clients {
					total += card.now - sent[i]
				}
			}
			jobs[i], sent[i] = r.start(newRequest(uint64(finished*clients+i), l.promptTokens, 8, 64)), card.now
		}
	}
	return total / float64((rounds-1)*clients)
}

// clientsAtTarget is the number of clients at the target latency, between two multiples of unit around it.
func clientsAtTarget(unit int, latencyOf func(clients int) float64) float64 {
	low, high, lowLatency, highLatency := 0, 256, 0.0, math.Inf(1)
	for high-low > 1 {
		middle := min((low+high)/2, 2*low+16)
		if latency := latencyOf(unit * middle); latency < targetLatency {
			low, lowLatency = middle, latency
		} else {
			high, highLatency = middle, latency
		}
	}
	return float64(unit) * (float64(low) + (targetLatency-lowLatency)/(highLatency-lowLatency))
}

// simulatedThroughput is throughput_3p7s.
func simulatedThroughput(t testing.TB, c costs, l load, levelled bool) float64 {
	return clientsAtTarget(1, func(clients int) float64 { return meanLatency(t, c, l, levelled, clients) }) / targetLatency
}

type table struct {
	name string
	load
	costs
}

// BenchmarkSimulatedThroughput drives the real scheduler on a virtual clock. Its figures
// are simulated: they compare two policies, and are no card's speed.
func BenchmarkSimulatedThroughput(b *testing.B) {
	var tables []table
	// The shares of the datasheet's bandwidth and arithmetic that the kernels reach, and their tiles' rows.
	for _, k := range []struct{ bandwidth, arithmetic, tile float64 }{{1, 1, 32}, {0.85, 0.7, 32}, {0.85, 0.7, 128}} {
		add := func(card string, r rates, l load) {
			name := fmt.Sprintf("%s-%s/bandwidth=%g/arithmetic=%g/tile=%g", card, l.name, k.bandwidth, k.arithmetic, k.tile)
			tables = append(tables, table{name, l, rates{r.bytes * k.bandwidth, r.operations * k.arithmetic}.costs(l, k.tile)})
		}
		add("a100", a100, load24B)
		add("l40s", l40s, load12B)
		add("h100", h100, load24B)
		add("h100", h100, load12B)
	}
	if *doctorReport != "" {
		var report doctor.Report
		if err := checkpoint.ReadJSON(*doctorReport, &report); err != nil {
			b.Fatal(err)
		}
		for _, l := range []load{load24B, load12B} {
			tables = append(tables, table{"doctor-" + l.name, l, measuredCosts(b, report, l)})
		}
	}
	for _, table := range tables {
		b.Run(table.name, func(b *testing.B) {
			for b.Loop() {
				plain, levelled := simulatedThroughput(b, table.costs, table.load, false), simulatedThroughput(b, table.costs, table.load, true)
				b.ReportMetric(plain, "simulated-req/s-plain")
				b.ReportMetric(levelled, "simulated-req/s-levelled")
				b.ReportMetric(table.limit(table.load), "simulated-req/s-limit")
				b.ReportMetric(100*(levelled/plain-1), "%gain")
			}
		})
	}
}
