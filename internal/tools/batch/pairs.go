package batch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"bora/internal/predict"
	"bora/internal/predict/predictpb"
	"bora/internal/progress"
	"bora/internal/tools/inorder"
	"bora/internal/tools/pairs"
	borav1 "bora/proto/bora/v1"
)

type pairFile struct {
	*ledger
	kind pairs.Kind
}

// checkPairs finds out now what would otherwise show after the last line.
func (s *session) checkPairs(wanted bool) error {
	switch {
	case wanted && s.run.Fingerprint == "":
		return errors.New("the server is from an earlier release, and cannot show its models' input for the pairs: upgrade it, or use --model")
	case s.Scorer != "" && !slices.ContainsFunc(s.Server.GetScorers(), func(scorer *borav1.Scorer) bool { return scorer.GetName() == s.Scorer }):
		return fmt.Errorf("--scorer is %q, but the server's scorers are %q", s.Scorer, s.run.Scorers)
	}
	return nil
}

// writePairs replaces a file of pairs, once all are made.
func (j *Job) writePairs(ctx context.Context, s *session, file *pairFile) error {
	if err := file.removeDraft(); err != nil {
		return err
	}
	draft, err := file.openDraft()
	if err != nil {
		return err
	}
	meter, tally := progress.Start(s.Progress, "pairs", 0, j.Lines), &j.Pairs[file.kind]
	defer meter.Stop()
	err = inorder.Map(ctx, j.entries(j.output, 0), s.Concurrency, func(ctx context.Context, e entry) (pairs.Result, error) {
		example, err := s.render(ctx, file.kind, e)
		switch {
		case errors.As(err, new(refusal)):
			return pairs.Result{Refusal: fmt.Sprintf("line %d: %v", e.number, err)}, nil
		case err != nil || example == nil:
			return pairs.Result{}, err
		}
		return file.kind.Of(*example, pairs.Origin{TemplateVariables: j.variables.of(e.item), Checksum: checksum(e.line)})
	}, func(result pairs.Result) error {
		tally.Add(result)
		meter.Step()
		return draft.add(result.Line)
	})
	if err = cmp.Or(err, tally.Err()); err != nil {
		return errors.Join(err, draft.close(), file.removeDraft())
	}
	return file.replaceWith(draft)
}

// render has the best candidate first and the worst last. It is nil where the reply shows no preference.
func (s *session) render(ctx context.Context, kind pairs.Kind, e entry) (*predict.Example, error) {
	candidates := contenders(e.reply)
	if candidates == nil {
		return nil, nil
	}
	_, request, err := e.request(s.Model, s.Defaults)
	if err != nil {
		return nil, refusal{err}
	}
	// A scorer needs them all, since the longest decides where its context is cut.
	if kind == pairs.DPO {
		candidates = []*borav1.Candidate{candidates[0], candidates[len(candidates)-1]}
	}
	shown, err := call(ctx, s, s.Training.Render, &borav1.RenderRequest{Request: request, Candidates: candidates, ForScorer: kind == pairs.Reward, Scorer: s.Scorer})
	if err != nil {
		return nil, err
	}
	// Format 1 does not name its model, so the same model_input is the only sign that its token ids are this model's.
	if kind == pairs.DPO && e.run == nil && shown.GetPrompt().GetText() != e.reply.GetModelInput() {
		return nil, refusal{errors.New("an earlier release answered it from another model_input than this server makes")}
	}
	return new(predictpb.ExampleFrom(shown)), nil
}

// contenders are a reply's candidates, best first, or nil if none is better than another. A pruned
// candidate is only the start of a reply, and a vetoed one has no text, so neither takes part.
func contenders(reply *borav1.PredictResponse) (whole []*borav1.Candidate) {
	for _, c := range reply.GetCandidates() {
		if c.GetFinishReason() != predict.FinishPruned && c.GetFinishReason() != predict.FinishFiltered {
			c = proto.CloneOf(c)
			c.Logprobs, whole = nil, append(whole, c)
		}
	}
	if len(whole) < 2 || reply.GetRankingFallback() != "" {
		return nil
	}
	if best, worst := whole[0], whole[len(whole)-1]; best.GetScore() == worst.GetScore() || sayTheSame(best, worst) {
		return nil
	}
	return whole
}

// sayTheSame leaves out the calls' ids, which are random.
func sayTheSame(a, b *borav1.Candidate) bool {
	return a.GetText() == b.GetText() && a.GetReasoning() == b.GetReasoning() && slices.EqualFunc(a.GetToolCalls(), b.GetToolCalls(), func(x, y *borav1.ToolCall) bool {
		return x.GetName() == y.GetName() && x.GetArguments() == y.GetArguments()
	})
}
