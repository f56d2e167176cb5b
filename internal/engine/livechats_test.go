package engine

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"bora/internal/device"
)

const (
	// A copy between card and host gets this much of PCIe 4.0's 32 GB/s, after a fixed cost.
	linkBytesPerSecond, linkLatency = 22e9, 5e-6
	pageBytes                       = pageTokens * kvBytesPerToken
	// A turn adds the winner's 64 tokens and a message.
	messageTokens = 16
	meanThink     = 30.0
)

// virtualLink makes transfers one after another, each after the steps submitted before it.
type virtualLink struct {
	card     *virtualCard
	ends     []float64
	finished int
}

func (v *virtualLink) Grow(int) int { return v.card.hostPages }

func (v *virtualLink) Start(transfer []device.HostCopy) error {
	begins := slices.Max(slices.Concat(v.card.ends, v.ends, []float64{v.card.now}))
	v.ends = append(v.ends, begins+float64(len(transfer))*(linkLatency+pageBytes/linkBytesPerSecond))
	return nil
}

func (v *virtualLink) Finished() (int, error) {
	for ; len(v.ends) > 0 && v.ends[0] <= v.card.now; v.finished++ {
		v.ends = v.ends[1:]
	}
	return v.finished, nil
}

func (v *virtualLink) Wait() error {
	v.card.now = max(v.card.now, v.ends[0])
	return nil
}

// deployment is a card with a model on it, and how it is set up.
type deployment struct {
	table
	// poolBytes is what the weights and the workspace leave of the card.
	poolBytes, hostBytes float64
	truncateStep         int
}

func (d deployment) rig(t testing.TB) (*rig, *virtualCard) {
	limits := Limits{Rows: 2048, Outputs: 1024, Pages: int(d.poolBytes / pageBytes), HostPages: int(d.hostBytes / pageBytes), Levels: d.levels()}
	card := &virtualCard{costs: d.costs, hostPages: limits.HostPages}
	return &rig{Lane: newLane(Model{Runner: card, Host: &virtualLink{card: card}, Limits: limits}, true, true), t: t}, card
}

type liveChat struct {
	history []int32
	job     *job
	// next is when the chat sends its turn, or did.
	next  float64
	turns int
}

// ask adds a message, and returns the window, which is on average the load's prompt long.
func (c *liveChat) ask(d deployment, tokens int, random *rand.Rand) []int32 {
	for range tokens {
		c.history = append(c.history, random.Int32N(mistralVocabulary))
	}
	step, limit := max(d.truncateStep, 1), d.promptTokens+d.truncateStep/2
	c.history = c.history[(max(len(c.history)-limit, 0)+step-1)/step*step:]
	return slices.Clone(c.history)
}

// liveLatency is the mean latency and the cached share of chats that start with full windows,
// and pause for 10 to 50 s after each reply. Their first two turns are a warm-up.
func liveLatency(t testing.TB, d deployment, count int) (latency, cached float64) {
	const warmUp, counted = 2, 5
	r, card := d.rig(t)
	random, chats := rand.New(rand.NewPCG(1, 2)), make([]liveChat, count)
	for i := range chats {
		chats[i].ask(d, 2*d.promptTokens+random.IntN(d.promptTokens), random)
		chats[i].next = 2 * meanThink * random.Float64()
	}
	var promptTokens float64
	for samples := 0; samples < counted*count; {
		soonest := math.Inf(1)
		for i := range chats {
			c := &chats[i]
			if j := c.job; j != nil && j.live == 0 {
				r.scheduler.keepOnly(j, 0)
				if c.turns++; c.turns > warmUp && c.turns <= warmUp+counted {
					samples, latency = samples+1, latency+card.now-c.next
					promptTokens, cached = promptTokens+float64(len(j.prompt)), cached+float64(j.cachedTokens)
				}
				c.history, c.job = append(c.history, j.sequences[0].tokens...), nil
				c.next = card.now + meanThink*(1+4*random.Float64())/3
			}
			if c.job == nil && c.next <= card.now {
				request := newRequest(1, 0, 8, 64)
				request.Prompt = c.ask(d, messageTokens, random)
				c.job = r.start(request)
			} else if c.job == nil {
				soonest = min(soonest, c.next)
			}
		}
		if !r.step() {
			card.now = max(card.now, soonest)
		}
	}
	return latency / float64(counted*count), cached / promptTokens
}

// liveThroughput is throughput_3p7s on live chats, and the cached share there.
func liveThroughput(t testing.TB, d deployment) (throughput, cached float64) {
	chats := clientsAtTarget(32, func(count int) (latency float64) {
		latency, cached = liveLatency(t, d, count)
		return latency
	})
	return chats / (targetLatency + meanThink), cached
}

// newPromptThroughput is throughput_3p7s with the deployment's pools, which every prompt passes through.
func newPromptThroughput(t testing.TB, d deployment) float64 {
	return clientsAtTarget(1, func(clients int) float64 {
		r, card := d.rig(t)
		// A server that has run for a while has no free page.
		pool := r.scheduler.pool
		all := pool.extend(nil, pool.size())
		for _, page := range all {
			pool.publish(page, scope{}, 0, slices.Repeat([]int32{page}, pageTokens))
		}
		pool.release(all)
		r.drain()
		return closedLoopLatency(r, card, d.load, clients)
	}) / targetLatency
}

func TestTheHostTierServesLiveChatsSooner(t *testing.T) {
	d := deployment{table: table{load: load12B, costs: l40s.costs(load12B, 32)}, poolBytes: 2e9, truncateStep: 384}
	alone, aloneCached := liveLatency(t, d, 60)
	d.hostBytes = 16e9
	if tiered, cached := liveLatency(t, d, 60); tiered >= alone || cached < 0.75 || aloneCached > 0.25 {
		t.Errorf("with the tier, %.3f simulated seconds and %.2f cached; without, %.3f and %.2f", tiered, cached, alone, aloneCached)
	}
}

// BenchmarkSimulatedLiveChats is as BenchmarkSimulatedThroughput, with pools of a real card's
// size and PCIe's cost.
func BenchmarkSimulatedLiveChats(b *testing.B) {
	for _, share := range []rates{{1, 1}, {0.85, 0.7}} {
		for _, card := range []struct {
			name string
			rates
			load
			poolBytes float64
		}{{"a100", a100, load24B, 56e9}, {"l40s", l40s, load12B, 26e9}} {
			reached := rates{card.bytes * share.bytes, card.operations * share.operations}
			plain := deployment{table: table{load: card.load, costs: reached.costs(card.load, 32)}, poolBytes: card.poolBytes}
			stepped := plain
			stepped.truncateStep = 384
			tiered := stepped
			tiered.hostBytes = 128e9
			b.Run(fmt.Sprintf("%s-%s/bandwidth=%g/arithmetic=%g", card.name, card.load.name, share.bytes, share.operations), func(b *testing.B) {
				for b.Loop() {
					for name, d := range map[string]deployment{"plain": plain, "stepped": stepped, "tiered": tiered} {
						throughput, cached := liveThroughput(b, d)
						b.ReportMetric(throughput, "simulated-req/s-live-"+name)
						b.ReportMetric(100*cached, "%cached-"+name)
					}
					b.ReportMetric(newPromptThroughput(b, plain), "simulated-req/s-new-plain")
					b.ReportMetric(newPromptThroughput(b, tiered), "simulated-req/s-new-tiered")
				}
			})
		}
	}
}
