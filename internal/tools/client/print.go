package client

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	borav1 "bora/proto/bora/v1"
)

// PrintReply writes a reply for a person to read: its candidates, best first and with each scorer's
// value and any thought, then how they were ranked and how long they took. Texts are quoted, which
// shows their white space and keeps a model's control characters from the terminal.
func PrintReply(w io.Writer, reply *borav1.PredictResponse) error {
	var out strings.Builder
	finishWidth := len("finish")
	for _, candidate := range reply.GetCandidates() {
		finishWidth = max(finishWidth, len(candidate.GetFinishReason()))
	}
	const heading = "rank    score  tokens  "
	textColumn := len(heading) + finishWidth
	fmt.Fprintf(&out, "%s%-*s  text\n", heading, finishWidth, "finish")
	for rank, candidate := range reply.GetCandidates() {
		ids := candidate.GetTokenIds()
		text := fmt.Sprintf("%q", candidate.GetText())
		if candidate.GetText() == "" && reply.GetModelInput() == "" {
			// A model without a tokenizer has only ids to show.
			text = fmt.Sprint(ids)
		}
		fmt.Fprintf(&out, "%4d %8.3f  %6d  %-*s  %s", rank+1, candidate.GetScore(), len(ids), finishWidth, candidate.GetFinishReason(), text)
		for _, name := range slices.Sorted(maps.Keys(candidate.GetScores())) {
			fmt.Fprintf(&out, "  %s=%.3f", name, candidate.GetScores()[name])
		}
		out.WriteByte('\n')
		if thought := candidate.GetReasoning(); thought != "" {
			fmt.Fprintf(&out, "%*s  %q\n", textColumn, "thought", thought)
		}
	}

	if reply.GetTruncated() {
		out.WriteString("\nThe input was cut to fit.")
	}
	fmt.Fprintf(&out, "\nRanked by %s", reply.GetRankedBy())
	if why := reply.GetRankingFallback(); why != "" {
		fmt.Fprintf(&out, ", as a fallback: %s", why)
	}
	timing := reply.GetTiming()
	fmt.Fprintf(&out, ".\n%d prompt tokens (%d cached), %d generated. Queued %v, first token at %v, done at %v.\n",
		reply.GetPromptTokens(), reply.GetCachedTokens(), reply.GetGeneratedTokens(),
		rounded(timing.GetQueuedSeconds()), rounded(timing.GetFirstTokenSeconds()), rounded(timing.GetTotalSeconds()))
	_, err := io.WriteString(w, out.String())
	return err
}

func rounded(seconds float64) time.Duration {
	return time.Duration(seconds * float64(time.Second)).Round(time.Millisecond)
}
