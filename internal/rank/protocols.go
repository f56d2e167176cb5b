package rank

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strconv"
)

// question is what a service is asked. whole says that it may not cut the texts.
type question struct {
	texts []string
	whole bool
}

// protocol asks a service for each text's logits. They are pointers, since a null would
// otherwise read as 0.
type protocol func(ctx context.Context, s *Service, q question) (Head, [][]*float64, error)

// protocolsByRoute is keyed by the last element of a URL's path.
var protocolsByRoute = map[string]protocol{"classify": askVLLM, "predict": askTEI}

// askKServe speaks KServe's V1 protocol.
func askKServe(ctx context.Context, s *Service, q question) (Head, [][]*float64, error) {
	var answer struct {
		Predictions []*float64 `json:"predictions"`
	}
	err := s.endpoint.post(ctx, map[string]any{"instances": q.texts}, q.texts, &answer)
	return Head{Labels: []string{""}}, slices.Collect(slices.Chunk(answer.Predictions, 1)), err
}

// classifyBatch is the most texts that Bora's /classify takes.
const classifyBatch = 128

// askVLLM speaks /classify as vLLM and Bora serve it. Without the activation, probs
// are logits, of which large ones do not all round to 1.
func askVLLM(ctx context.Context, s *Service, q question) (head Head, all [][]*float64, err error) {
	for batch := range slices.Chunk(q.texts, classifyBatch) {
		var answer struct {
			Data []struct {
				Index int        `json:"index"`
				Label string     `json:"label"`
				Probs []*float64 `json:"probs"`
			} `json:"data"`
			// Only Bora says these.
			Labels      []string `json:"labels"`
			ProblemType string   `json:"problem_type"`
		}
		if err := s.endpoint.post(ctx, map[string]any{"input": batch, "use_activation": false}, batch, &answer); err != nil {
			return head, nil, err
		}
		logits := make([][]*float64, len(answer.Data))
		for _, item := range answer.Data {
			if item.Index < 0 || item.Index >= len(logits) || len(item.Probs) == 0 || slices.Contains(item.Probs, nil) {
				continue
			}
			logits[item.Index], head.Labels = item.Probs, make([]string, len(item.Probs))
			winner := slices.MaxFunc(item.Probs, func(a, b *float64) int { return cmp.Compare(*a, *b) })
			s.winners.Store(slices.Index(item.Probs, winner), item.Label)
		}
		for i := range head.Labels {
			if label, ok := s.winners.Load(i); ok {
				head.Labels[i] = label.(string)
			}
		}
		if head.ProblemType, all = answer.ProblemType, append(all, logits...); answer.Labels != nil {
			head.Labels = answer.Labels
		}
	}
	return head, all, nil
}

// teiInfo is what text-embeddings-inference says under /info.
type teiInfo struct {
	Batch     int `json:"max_client_batch_size"`
	ModelType struct {
		Classifier struct {
			Labels map[string]string `json:"id2label"`
		} `json:"classifier"`
	} `json:"model_type"`
}

// teiBatch is the default of text-embeddings-inference's --max-client-batch-size.
const teiBatch = 32

type teiClass struct {
	Label string   `json:"label"`
	Score *float64 `json:"score"`
}

// describeTEI returns nothing while /info does not answer, as behind some gateways.
func (s *Service) describeTEI(ctx context.Context) *teiInfo {
	if info := s.teiInfo.Load(); info != nil {
		return info
	}
	info := &teiInfo{}
	if s.endpoint.call(ctx, http.MethodGet, s.endpoint.url.JoinPath("..", "info"), nil, nil, info) == nil {
		s.teiInfo.Store(info)
	}
	return info
}

// askTEI speaks text-embeddings-inference's /predict. Classes come in order of score, so
// their numbers are known only from their names.
func askTEI(ctx context.Context, s *Service, q question) (head Head, all [][]*float64, err error) {
	info := s.describeTEI(ctx)
	for batch := range slices.Chunk(q.texts, max(cmp.Or(info.Batch, teiBatch), 1)) {
		// Each text is a list of its own: two strings side by side would be one pair. By
		// default the service would cut a long text's end, which is the candidate.
		body := map[string]any{"inputs": slices.Collect(slices.Chunk(batch, 1)), "raw_scores": true, "truncate": !q.whole, "truncation_direction": "Left"}
		var answer [][]teiClass
		if err := s.endpoint.post(ctx, body, batch, &answer); err != nil {
			return head, nil, err
		}
		for _, classes := range answer {
			head.Labels = info.labels(classes)
			logits := make([]*float64, len(classes))
			for _, class := range classes {
				if place := slices.Index(head.Labels, class.Label); place >= 0 {
					logits[place] = class.Score
				}
			}
			all = append(all, logits)
		}
	}
	return head, all, nil
}

// labels puts the names of a text's classes in order of number.
func (info *teiInfo) labels(classes []teiClass) []string {
	if len(classes) == 1 {
		return []string{classes[0].Label}
	}
	labels := make([]string, len(classes))
	for i := range labels {
		labels[i] = cmp.Or(info.ModelType.Classifier.Labels[strconv.Itoa(i)], "LABEL_"+strconv.Itoa(i))
	}
	return labels
}
