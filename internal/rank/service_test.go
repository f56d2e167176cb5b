package rank

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

// scoresOfLengths asks a service, twice, about texts of 1 to 40 bytes, each of which
// must score its length. It returns the number of requests.
func scoresOfLengths(t *testing.T, path string, answer func(*http.Request) any) int {
	t.Helper()
	var requests atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		body := answer(r)
		if body == nil {
			w.WriteHeader(http.StatusUnprocessableEntity)
		}
		_ = json.NewEncoder(w).Encode(body)
	}))
	defer server.Close()
	service, err := NewService(ServiceOptions{URL: server.URL + path, Timeout: time.Minute})
	if err != nil {
		t.Fatal(err)
	}
	var texts []string
	var want []float64
	for length := 1; length <= 40; length++ {
		texts, want = append(texts, strings.Repeat("x", length)), append(want, float64(length))
	}
	for range 2 {
		_, logits, err := service.ask(t.Context(), question{texts: texts})
		var got []float64
		for _, row := range logits {
			got = append(got, row[min(1, len(row)-1)])
		}
		if err != nil || !slices.Equal(got, want) {
			t.Errorf("%s: got %v, %v", path, got, err)
		}
	}
	return int(requests.Load())
}

func TestVLLMScores(t *testing.T) {
	for classes := 1; classes <= 3; classes++ {
		scoresOfLengths(t, "/classify?key=1", func(r *http.Request) any {
			asked := struct {
				Input         []string
				UseActivation bool `json:"use_activation"`
			}{UseActivation: true}
			if json.NewDecoder(r.Body).Decode(&asked) != nil || asked.UseActivation {
				return nil
			}
			var data []any
			for i, text := range slices.Backward(asked.Input) {
				probs := make([]int, classes)
				probs[min(1, classes-1)] = len(text)
				data = append(data, map[string]any{"index": i, "label": nil, "probs": probs, "num_classes": classes})
			}
			return map[string]any{"object": "list", "data": data}
		})
	}
}

func TestTextEmbeddingsInferenceScores(t *testing.T) {
	for batch, labels := range map[int][]string{32: {"LABEL_0", "LABEL_1"}, 8: {"bad", "good", "odd"}, 40: {"LABEL_0"}} {
		requests := scoresOfLengths(t, "/tei/predict", func(r *http.Request) any {
			if r.Method == http.MethodGet && r.URL.Path == "/tei/info" {
				return json.RawMessage(fmt.Sprintf(`{"max_client_batch_size":%d,"model_type":{"classifier":{"id2label":{"0":%q,"1":%q,"2":"odd"}}}}`, batch, labels[0], labels[min(1, len(labels)-1)]))
			}
			var asked struct {
				Inputs    [][1]string
				RawScores bool   `json:"raw_scores"`
				Direction string `json:"truncation_direction"`
			}
			if json.NewDecoder(r.Body).Decode(&asked) != nil || !asked.RawScores || asked.Direction != "Left" || len(asked.Inputs) > batch {
				return nil
			}
			var answer [][]teiClass
			for _, input := range asked.Inputs {
				var classes []teiClass
				for _, label := range labels {
					classes = append(classes, teiClass{label, new(20.5)})
				}
				classes[min(1, len(labels)-1)].Score = new(float64(len(input[0])))
				slices.SortFunc(classes, func(a, b teiClass) int { return int(2 * (*b.Score - *a.Score)) })
				answer = append(answer, classes)
			}
			return answer
		})
		if requests != 1+2*((40+batch-1)/batch) {
			t.Errorf("%q took %d requests", labels, requests)
		}
	}
}

func TestAKServeScorerMayHaveAnyPath(t *testing.T) {
	for path, want := range map[string]int{"": 2, "/v1/models/m:predict": 2, "/predict": 4, "/classify": 3} {
		requests := scoresOfLengths(t, path, func(r *http.Request) any {
			var asked struct{ Instances []string }
			if json.NewDecoder(r.Body).Decode(&asked) != nil || asked.Instances == nil {
				return nil
			}
			var predictions []int
			for _, text := range asked.Instances {
				predictions = append(predictions, len(text))
			}
			return map[string]any{"predictions": predictions}
		})
		if requests != want {
			t.Errorf("%q took %d requests, want %d", path, requests, want)
		}
	}
}
