package batch

import (
	"slices"

	"bora/internal/predict"
	"bora/internal/tools/client"
	borav1 "bora/proto/bora/v1"
)

// pair is one of TRL's preference examples with an explicit prompt: all texts, or all lists of messages.
type pair struct {
	Prompt   any `json:"prompt"`
	Chosen   any `json:"chosen"`
	Rejected any `json:"rejected"`
}

// pairLine sets the best candidate against the worst, or is nil where the reply
// shows no preference. A pruned candidate is only the start of a reply, and a vetoed one has no
// text, so neither takes part.
func pairLine(i item, reply *borav1.PredictResponse, textAsChat bool) []byte {
	whole := slices.DeleteFunc(slices.Clone(reply.GetCandidates()), func(c *borav1.Candidate) bool {
		return c.GetFinishReason() == predict.FinishPruned || c.GetFinishReason() == predict.FinishFiltered
	})
	if len(whole) < 2 || reply.GetRankingFallback() != "" {
		return nil
	}
	best, worst := whole[0], whole[len(whole)-1]
	if best.GetText() == worst.GetText() || best.GetScore() == worst.GetScore() {
		return nil
	}
	p := pair{i.Text, best.GetText(), worst.GetText()}
	if i.Text == nil || textAsChat {
		p = pair{i.chat(), []message{{Role: "assistant", Content: best.GetText()}}, []message{{Role: "assistant", Content: worst.GetText()}}}
	}
	line, _ := client.JSONLine(p) // Strings always encode.
	return line
}

// chat gives a conversation the messages that a reward model sees it as.
func (i *item) chat() []message {
	switch {
	case i.Text != nil:
		return []message{{Role: "user", Content: *i.Text}}
	case i.Messages != nil:
		return i.Messages
	}
	messages := []message{}
	for _, m := range i.Chat().Messages {
		messages = append(messages, message{Role: m.Role, Content: m.Content})
	}
	return messages
}
