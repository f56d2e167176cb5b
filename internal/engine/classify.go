package engine

import (
	"context"
	"slices"
	"time"

	"bora/internal/device"
)

// Texts run as one job if their common start is at least this part of their tokens. Otherwise
// each waits for its own turn, and so counts in the queue.
const sharedPartOfTexts = 8

// Classify returns the logits of the lane's model for each text. The tokens with which
// the texts all begin are computed once.
func (l *Lane) Classify(ctx context.Context, client Client, texts [][]int32) ([][]float32, error) {
	shared, tokens := commonPrefix(texts), 0
	for _, text := range texts {
		tokens += len(text)
	}
	together := l.model.Limits.Outputs
	if sharedPartOfTexts*shared*len(texts) < tokens {
		together = 1
	}
	client.Siblings = max(client.Siblings, 1) * ((len(texts) + together - 1) / together)
	scores := make([][]float32, len(texts))
	var jobs []*job
	for some := range slices.Chunk(texts, together) {
		jobs = append(jobs, newClassifyJob(client, some, scores[len(jobs)*together:]))
	}
	if err := l.enqueue(client, jobs...); err != nil {
		return nil, err
	}
	defer l.withdraw(jobs...)
	for _, j := range jobs {
		if err := l.await(ctx, j); err != nil {
			return nil, err
		}
	}
	return scores, nil
}

// classification is the reader that keeps each sequence's logits.
type classification [][]float32

func (classification) describe(output *device.Output, _ *sequence) { output.Want = device.WantScores }

func (c classification) take(l *Lane, t target, sample device.Sample, _ time.Time) {
	c[t.sequence.index] = slices.Clone(sample.Scores)
	l.scheduler.finish(t.sequence)
	l.settle(t.job, nil)
}

// newClassifyJob treats the texts' ends as sequences that were preempted just
// before their last output.
func newClassifyJob(client Client, texts [][]int32, scores classification) *job {
	shared, ends := commonPrefix(texts), make([][]int32, len(texts))
	for i, text := range texts {
		ends[i] = text[shared:]
	}
	j := newJob(texts[0][:shared], ends, 1, client.Siblings, tenancy{tenant: client.Tenant, salt: client.CacheSalt})
	j.reader = scores
	return j
}

func commonPrefix(texts [][]int32) int {
	if len(texts) == 0 {
		return 0
	}
	shared := texts[0]
	for _, text := range texts[1:] {
		length := 0
		for length < min(len(shared), len(text)) && shared[length] == text[length] {
			length++
		}
		shared = shared[:length]
	}
	return len(shared)
}
