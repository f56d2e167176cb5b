package submission

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"

	"bora/internal/invalid"
	"bora/internal/predict"
	"bora/internal/prompt"
	"bora/internal/tools/arena"
	"bora/internal/tools/pairs"
	"bora/internal/tools/submission/records"
)

// ExportOptions say which model is to learn from the votes.
type ExportOptions struct {
	Kind pairs.Kind
	// Submission has the model and the settings. Empty is the one with the most battles.
	Submission string
	// Scorer is as in predict.Rendering, and RewardBase as --reward-base.
	Scorer, RewardBase string
	// Progress gets warnings, and the progress of downloads. It may be nil.
	Progress io.Writer
}

// learner makes pairs for one submission, of any two submissions' replies. It is safe for concurrent use.
type learner struct {
	*records.Record
	options  ExportOptions
	renderer predict.Renderer
	// edges are by whether the input is a conversation.
	edges map[bool]func() (predict.TurnEdges, error)
	// styles are by submission.
	styles map[string]func() style
}

// style decides how a submission's prompts end, and so how its replies begin. Each is nil if unknown.
type style struct{ responseTemplate, chatTemplate *string }

// styleOf reads no tokenizer and asks no bucket, since an export may meet a thousand submissions.
// base is an adapter's, or else the record itself.
func styleOf(record, base *records.Record) (s style) {
	if record.StoredModel == "" {
		return s
	}
	s.responseTemplate = record.Formatter.Over(base.Formatter).Over(prompt.DefaultFormatterSettings()).ResponseTemplate
	if source, _, err := prompt.FindChatTemplate(record.StoredModel, cmp.Or(base.StoredModel, record.StoredModel)); err == nil {
		s.chatTemplate = &source
	}
	return s
}

// writesLike says whether a submission's reply could have followed the learner's prompt as it is.
func (l *learner) writesLike(id string, conversation bool) bool {
	own, other := l.styles[l.ID], l.styles[id]
	same := func(a, b *string) bool { return a != nil && b != nil && *a == *b }
	switch {
	case id == l.ID || own == nil || other == nil:
		return id == l.ID
	case conversation:
		return same(own().responseTemplate, other().responseTemplate)
	}
	return same(own().chatTemplate, other().chatTemplate)
}

func openLearner(ctx context.Context, store *records.Store, options ExportOptions) (*learner, error) {
	all, err := store.All()
	if err != nil {
		return nil, err
	}
	l := &learner{options: options, Record: mostBattled(all), styles: map[string]func() style{}, edges: map[bool]func() (predict.TurnEdges, error){}}
	if options.Submission != "" {
		if l.Record, err = store.Get(options.Submission); err != nil {
			return nil, err
		}
	} else if l.Record == nil {
		if options.RewardBase == "" {
			return nil, errors.New("no submission has a stored model whose tokenizer could shape the pairs: name the model that you train from with --reward-base")
		}
		l.Record = &records.Record{StoredModel: options.RewardBase}
	}
	if l.renderer, err = openRenderer(ctx, store, l.Record, options); err != nil {
		return nil, fmt.Errorf("%s: %w", cmp.Or(l.ID, "--reward-base"), err)
	}
	for _, conversation := range []bool{false, true} {
		l.edges[conversation] = sync.OnceValues(func() (predict.TurnEdges, error) { return l.renderer.TurnEdges(ctx, conversation) })
	}
	byID := map[string]*records.Record{}
	for _, record := range all {
		byID[record.ID] = record
		l.styles[record.ID] = sync.OnceValue(func() style { return styleOf(record, cmp.Or(byID[record.Deployment.Base], record)) })
	}
	return l, nil
}

// mostBattled prefers a submission that still serves, and the newest among equals. It may be nil.
func mostBattled(all []*records.Record) (best *records.Record) {
	for _, r := range all {
		switch {
		case r.StoredModel == "" || !r.Status.Serves() && r.Status != records.TornDown:
		case best == nil, r.Status.Serves() && !best.Status.Serves(), r.Status.Serves() == best.Status.Serves() && r.Battles >= best.Battles:
			best = r
		}
	}
	return best
}

func (l *learner) pair(ctx context.Context, voted records.Voted) (pairs.Result, error) {
	example, err := l.render(ctx, voted)
	if refusal, ok := errors.AsType[*invalid.Error](err); ok && refusal.Field != "scorer" {
		return pairs.Result{Refusal: refusal.Error()}, nil
	} else if err != nil {
		return pairs.Result{}, err
	}
	return l.options.Kind.Of(example, pairs.Origin{})
}

// render puts the chosen reply first.
func (l *learner) render(ctx context.Context, voted records.Voted) (predict.Example, error) {
	texts, conversation := voted.Texts, voted.Texts.Conversation != nil
	edges, err := l.edges[conversation]()
	if err != nil {
		return predict.Example{}, err
	}
	// These are the requests that the arena sends.
	request := &predict.Request{Input: predict.Input{Conversation: texts.Conversation}}
	if !conversation {
		request.Chat, request.FillContext = &prompt.Chat{AddGenerationPrompt: true}, true
		for _, m := range texts.Prompt {
			request.Chat.Messages = append(request.Chat.Messages, prompt.Message{Role: m.Role, Content: m.Content})
		}
	}
	replies := make([]predict.Candidate, len(texts.Replies))
	for i, side := range voted.Sides {
		replies[i].Text, replies[i].Reasoning = texts.Replies[i], texts.Thoughts[i]
		// White space that only tells who wrote a reply must not be learnt as a preference.
		if texts.Unfinished == nil || !l.writesLike(side, conversation) {
			replies[i].Text = edges.Lead + strings.TrimSpace(texts.Replies[i])
			// A model that does not think must not be trained on another model's thought.
			if !edges.Thinks {
				replies[i].Reasoning = ""
			}
		}
		if texts.Unfinished != nil && texts.Unfinished[i] {
			replies[i].FinishReason = predict.FinishLength
		}
	}
	if voted.Choice == arena.B {
		slices.Reverse(replies)
	}
	return l.renderer.Render(ctx, &predict.Rendering{
		Request: request, Replies: replies, Edges: edges, ForScorer: l.options.Kind == pairs.Reward, Scorer: l.options.Scorer,
	})
}
