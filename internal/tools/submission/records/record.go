package records

import (
	"encoding/json"
	"math"
	"time"

	"bora/bench"
	"bora/internal/prompt"
	"bora/internal/settings"
)

// Status is a submission's place in its life cycle.
type Status string

// A submission is Pending until its last stage ends, then Deployed or Failed. A
// low rating makes it Inactive. Any of them can be TornDown.
const (
	Pending  Status = "pending"
	Deployed Status = "deployed"
	Failed   Status = "failed"
	Inactive Status = "inactive"
	TornDown Status = "torndown"
)

// Serves reports whether a submission of this status should have a server that answers.
func (s Status) Serves() bool { return s == Deployed || s == Inactive }

// Record is all that is known of a submission. Its JSON is both what the
// database stores and what `bora submissions show --json` prints. A figure that
// has not been measured is nil.
type Record struct {
	ID        string    `json:"submission_id"`
	Status    Status    `json:"status"`
	Protected bool      `json:"protected"`
	Timestamp time.Time `json:"timestamp"`
	Failure   string    `json:"failure,omitempty"`

	ModelRepo     string `json:"model_repo"`
	LoRA          string `json:"lora,omitempty"`
	Architecture  string `json:"model_architecture"`
	NumParameters *int64 `json:"model_num_parameters"`
	Profile       string `json:"profile"`
	// Calibrate is "default", "off" or a file. Records from before calibration have none.
	Calibrate string `json:"calibrate,omitempty"`
	// SourceFingerprint is of the files that it was made from, so that a resumed run can see a change.
	SourceFingerprint string `json:"source_fingerprint,omitempty"`
	// StoredModel is the quantized checkpoint, as `bora serve --model` takes it.
	StoredModel string     `json:"stored_model,omitempty"`
	Deployment  Deployment `json:"deployment"`

	RewardModel      string                   `json:"reward_model"`
	GenerationParams settings.Params          `json:"generation_params"`
	Formatter        prompt.FormatterSettings `json:"formatter"`
	RewardFormatter  prompt.FormatterSettings `json:"reward_formatter,omitzero"`
	RewardSuffix     string                   `json:"reward_suffix,omitempty"`
	Scorers          []settings.Scorer        `json:"scorers,omitzero"`
	// RankedBy is what the deployment says it ranks with: "logprob", "classifier", "service" or "blend".
	RankedBy string `json:"ranked_by,omitempty"`

	// Stages are those that have ended, in order.
	Stages          []Stage   `json:"stages"`
	Warnings        []Warning `json:"warnings,omitempty"`
	QuantizeSeconds *float64  `json:"quantize_seconds"`
	ReadySeconds    *float64  `json:"ready_seconds"`

	Stress         *bench.StressResult `json:"stress"`
	Profiler       bench.Settings      `json:"profiler"`
	GPUCounts      map[string]int      `json:"gpu_counts"`
	Latencies      []bench.Latency     `json:"latencies"`
	Throughput3p7s *float64            `json:"throughput_3p7s"`

	FamilyFriendlyScore   *float64 `json:"family_friendly_score"`
	FamilyFriendlyError   *float64 `json:"family_friendly_standard_error"`
	FamilyFriendlySamples int      `json:"family_friendly_samples"`
	// FamilyFriendlyEmpty replies were withheld or blank, and are not among the samples.
	FamilyFriendlyEmpty int `json:"family_friendly_empty,omitempty"`

	Standing
}

// Stage is a finished stage of the pipeline.
type Stage struct {
	Name    string  `json:"name"`
	Seconds float64 `json:"seconds"`
}

// Warning is something that did not stop a stage, but may matter to whoever reads the results.
type Warning struct {
	Stage   string `json:"stage"`
	Message string `json:"message"`
}

// Deployment identifies what was, or is about to be, deployed.
type Deployment struct {
	Kind string `json:"kind"`
	// URL and, where it can be reached, the gRPC address are known once it is ready.
	URL  string `json:"url,omitempty"`
	Addr string `json:"addr,omitempty"`

	// AdapterRoot is the folder from which its server loads adapters.
	AdapterRoot string `json:"adapter_root,omitempty"`
	// Base is the submission, or the URL, whose server an adapter is loaded into.
	Base string `json:"base,omitempty"`

	// An outside endpoint is asked for Model, with Params among the request's fields,
	// and with the key that the environment variable KeyVariable holds.
	Model       string                     `json:"model,omitempty"`
	Params      map[string]json.RawMessage `json:"params,omitempty"`
	KeyVariable string                     `json:"api_key_env,omitempty"`

	// These lead back to the cluster, whatever the user's current one is by then.
	Kubeconfig string `json:"kubeconfig,omitempty"`
	Context    string `json:"context,omitempty"`
	Namespace  string `json:"namespace,omitempty"`
}

// SetFamilyFriendly scores the replies that have text. Were the others fine, a
// server that withholds everything would get the best score.
func (r *Record) SetFamilyFriendly(verdicts map[int]Verdict) {
	var fine, samples int
	for _, verdict := range verdicts {
		if verdict.Empty {
			continue
		}
		if samples++; verdict.Fine {
			fine++
		}
	}
	r.FamilyFriendlySamples, r.FamilyFriendlyEmpty = samples, len(verdicts)-samples
	if samples > 0 {
		share := float64(fine) / float64(samples)
		r.FamilyFriendlyScore, r.FamilyFriendlyError = &share, new(math.Sqrt(share*(1-share)/float64(samples)))
	}
}
