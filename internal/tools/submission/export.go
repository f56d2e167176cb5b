package submission

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"

	"bora/internal/tools/arena"
	"bora/internal/tools/submission/records"
)

// Exported counts the arena's votes by what became of them.
type Exported struct {
	Pairs int
	// Even are the ties and the choices between equal replies, which show no preference.
	Even        int
	WithoutText int
	// Empty had a side without a reply.
	Empty int
}

func (e Exported) String() string {
	text := fmt.Sprintf("%d pairs; left out: %d ties or equal replies", e.Pairs, e.Even)
	if e.Empty > 0 {
		text += fmt.Sprintf(", %d votes on an empty reply", e.Empty)
	}
	if e.WithoutText > 0 {
		text += fmt.Sprintf(", and %d votes from an arena without --keep-conversations", e.WithoutText)
	}
	return text
}

// Export writes the arena's votes as TRL's conversational preference pairs, one a line.
func Export(ctx context.Context, store *records.Store, w io.Writer) (result Exported, err error) {
	buffer := bufio.NewWriter(w)
	encoder := json.NewEncoder(buffer)
	encoder.SetEscapeHTML(false)
	err = store.EachVoted(func(voted records.Voted) error {
		if voted.Texts == nil {
			result.WithoutText++
			return nil
		}
		chosen, rejected := voted.Texts.Replies[0], voted.Texts.Replies[1]
		if voted.Choice == arena.Tie || chosen == rejected {
			result.Even++
			return nil
		}
		if chosen == "" || rejected == "" {
			result.Empty++
			return nil
		}
		if voted.Choice == arena.B {
			chosen, rejected = rejected, chosen
		}
		result.Pairs++
		return cmp.Or(context.Cause(ctx), encoder.Encode(struct {
			Prompt   []arena.Message `json:"prompt"`
			Chosen   []arena.Message `json:"chosen"`
			Rejected []arena.Message `json:"rejected"`
		}{arena.Input{Conversation: voted.Texts.Conversation, Messages: voted.Texts.Prompt}.Chat(), []arena.Message{{Role: "assistant", Content: chosen}}, []arena.Message{{Role: "assistant", Content: rejected}}}))
	})
	return result, cmp.Or(err, buffer.Flush())
}
