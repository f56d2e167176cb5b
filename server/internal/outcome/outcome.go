// Package outcome is what the JSON protocols say beside a reply's text, in one shape for all.
// It is safe for concurrent use.
package outcome

import (
	"cmp"

	"bora/internal/predict"
	"bora/server/internal/gate"
)

// Outcome describes a reply for the protocols that give only its best text. Its fields are named as in gRPC.
type Outcome struct {
	// FinishReason tells a reply that a floor withheld from one that is empty.
	FinishReason string             `json:"finish_reason"`
	Score        float64            `json:"score"`
	Scores       map[string]float64 `json:"scores,omitempty"`
	RankedBy     string             `json:"ranked_by"`
	Fingerprint  string             `json:"system_fingerprint,omitempty"`
	Caveats
}

// Caveats say where a reply is not all that was asked for. Each is left out of one that is.
type Caveats struct {
	RankingFallback string `json:"ranking_fallback,omitempty"`
	Truncated       bool   `json:"truncated,omitempty"`
	DroppedMessages int    `json:"dropped_messages,omitempty"`
}

// Of describes a reply whose candidates are best first.
func Of(model gate.Model, reply *predict.Reply) Outcome {
	best := reply.Candidates[0]
	return Outcome{
		FinishReason: best.FinishReason, Score: best.Score, Scores: best.Scores, RankedBy: reply.RankedBy,
		Fingerprint: model.Info().Fingerprint, Caveats: OfReply(reply),
	}
}

// OfReply returns a reply's caveats.
func OfReply(reply *predict.Reply) Caveats {
	return Caveats{reply.RankingFallback, reply.Truncated, reply.DroppedMessages}
}

// OfDelta returns those that are known so far.
func OfDelta(delta predict.Delta) Caveats {
	return Caveats{delta.RankingFallback, delta.Truncated, delta.DroppedMessages}
}

// Add makes c hold for one more piece or prompt of the same answer.
func (c *Caveats) Add(more Caveats) {
	c.RankingFallback = cmp.Or(c.RankingFallback, more.RankingFallback)
	c.Truncated = c.Truncated || more.Truncated
	c.DroppedMessages = max(c.DroppedMessages, more.DroppedMessages)
}
