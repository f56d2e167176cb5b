package predict

import (
	"context"
	"slices"
	"strings"
	"unicode"

	"bora/internal/prompt"
)

// TurnEdges are what the generator writes around a reply's words. They fit a reply of which only the
// words were kept to its prompt.
type TurnEdges struct {
	// Lead is the white space between the prompt and a reply's first word.
	Lead string
	// Ending is what follows a reply in the history, up to the first thing that stops the generator.
	// If nothing there does, it is the end token.
	Ending string
	// Thinks says that the chat template writes or opens a thought. Otherwise the thought's edges are the usual tags.
	Thinks                      bool
	BeforeThought, AfterThought string
}

// written is a reply as the generator would write it after input, without its Ending.
func (e TurnEdges) written(reply Candidate, input prompt.Input) string {
	if reply.Reasoning == "" && !input.InThought {
		return reply.Text
	}
	return e.BeforeThought + strings.TrimSpace(reply.Reasoning) + e.AfterThought + strings.TrimLeftFunc(reply.Text, unicode.IsSpace)
}

const replyMarker, thoughtMarker = "REPLY731059", "THOUGHT731059"

// TurnEdges compares a prompt with the same one after the bot has spoken, and after it has thought too.
func (p *predictor) TurnEdges(ctx context.Context, conversation bool) (edges TurnEdges, err error) {
	probe := func(reply ...prompt.Message) (formatted prompt.Input) {
		messages := append([]prompt.Message{{Role: "user", Content: "Hi"}}, reply...)
		input := Input{Chat: &prompt.Chat{Messages: messages, AddGenerationPrompt: reply == nil}}
		if conversation {
			input = Input{Conversation: &prompt.Conversation{BotName: "assistant", UserName: "user"}}
			for _, m := range messages {
				input.Conversation.ChatHistory = append(input.Conversation.ChatHistory, prompt.Turn{Sender: m.Role, Message: m.Content})
			}
		}
		if err == nil {
			formatted, err = p.encode(ctx, &Request{Input: input}, p.Info().MaxContext)
		}
		return formatted
	}
	asked, answered := probe(), probe(prompt.Message{Role: "assistant", Content: replyMarker})
	reasoned := probe(prompt.Message{Role: "assistant", Content: replyMarker, Reasoning: thoughtMarker})
	if err != nil {
		return edges, translate(err)
	}
	before, after, _ := strings.Cut(answered.Text, replyMarker)
	// A constrained reply is the value alone, and only an end token follows it.
	constrained := p.Info().Defaults.StructuredOutputs.Constrains()
	if lead, ok := strings.CutPrefix(before, asked.Text); ok && strings.TrimSpace(lead) == "" && !constrained {
		edges.Lead = lead
	}
	edges.Ending = p.endingOf(after, constrained)
	edges.Thinks, edges.BeforeThought, edges.AfterThought = p.thoughtEdges(asked, reasoned.Text)
	return edges, nil
}

func (p *predictor) endingOf(afterReply string, constrained bool) string {
	var ends []string
	if eos := p.Tokenizer.NamedTokens()["eos_token"]; eos != "" {
		ends = append(ends, eos)
	}
	for _, id := range p.EndTokens {
		ends = append(ends, p.Tokenizer.TokenText(id))
	}
	stops := ends
	if !constrained {
		stops = slices.Concat(ends, p.Info().Defaults.StoppingWords)
	}
	for length := range len(afterReply) + 1 {
		written := afterReply[:length]
		if i := slices.IndexFunc(stops, func(stop string) bool { return stop != "" && strings.HasSuffix(written, stop) }); i >= 0 && constrained {
			return stops[i]
		} else if i >= 0 {
			return written
		}
	}
	return append(ends, "")[0]
}

func (p *predictor) thoughtEdges(asked prompt.Input, reasoned string) (thinks bool, before, after string) {
	turn, follows := strings.CutPrefix(reasoned, asked.Text)
	turn, _, _ = strings.Cut(turn, replyMarker)
	if before, after, shown := strings.Cut(turn, thoughtMarker); follows && shown {
		return true, before, after
	}
	if asked.InThought {
		opening := strings.TrimSpace(asked.Text[strings.LastIndexAny(asked.Text, "<["):])
		return true, "", "\n" + prompt.ThoughtClosing(opening) + "\n\n"
	}
	if _, known := p.Tokenizer.TokenID("[THINK]"); known {
		return false, "[THINK]", "[/THINK]"
	}
	return false, "<think>\n", "\n</think>\n\n"
}
