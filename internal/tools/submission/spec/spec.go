// Package spec reads submission.yaml and refuses, before any work starts, what
// would fail later. A loaded Spec is not changed, so any goroutine may read it.
package spec

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"bora/bench"
	"bora/internal/calibration"
	"bora/internal/settings"
	"bora/internal/tools/spawn"
	"bora/quant"
)

// Spec is a submission as its author describes it. docs/submissions.md explains the keys.
type Spec struct {
	// Name opens the submission's id.
	Name      string `json:"name,omitempty"`
	ModelRepo string `json:"model_repo"`
	LoRA      string `json:"lora,omitempty"`
	Profile   string `json:"profile,omitempty"`
	// Calibrate is a text file, calibration.Off, or empty for the built-in chat.
	Calibrate string `json:"calibrate,omitempty"`
	settings.File
	// Device quantizes, and serves a local deployment.
	Device         string         `json:"device,omitempty"`
	Storage        string         `json:"storage,omitempty"`
	Deployment     Deployment     `json:"deployment,omitzero"`
	Stress         Stress         `json:"stress,omitzero"`
	Profiler       Profiler       `json:"profiler,omitzero"`
	FamilyFriendly FamilyFriendly `json:"family_friendly,omitzero"`

	// folder has the submission's file.
	folder string
}

// The kinds of deployment.
const (
	Local  = "local"
	KServe = "kserve"
	// Adapter is loaded, unmerged, into a server that runs already.
	Adapter = "adapter"
	// Outside is someone else's server. No file describes one.
	Outside = "outside"
)

// Deployment says where the model is served.
type Deployment struct {
	Kind string `json:"kind,omitempty"`
	// Args are further flags for `bora serve`.
	Args []string `json:"args,omitempty"`
	// ReadyTimeout is in seconds.
	ReadyTimeout float64 `json:"ready_timeout,omitempty"`
	// Base is the submission, or the server's URL, that an Adapter is loaded into.
	Base string `json:"base,omitempty"`
	// AdapterRoot lets a Local server take adapters. With a URL as Base, it is
	// where this machine has that server's --adapter-root.
	AdapterRoot string `json:"adapter_root,omitempty"`
	Cluster
}

// Cluster holds the keys that only a KServe deployment has.
type Cluster struct {
	Context        string `json:"context,omitempty"`
	Namespace      string `json:"namespace,omitempty"`
	Runtime        string `json:"runtime,omitempty"`
	ServiceAccount string `json:"service_account,omitempty"`
	// Secret has the server's key under api-key, and its other variables under their names.
	Secret string `json:"secret,omitempty"`
	// StorageContainer names the ClusterStorageContainer that fetches the model.
	StorageContainer string `json:"storage_container,omitempty"`
	// URL replaces the one that KServe reports; {id} stands for the submission's.
	URL          string            `json:"url,omitempty"`
	NodeSelector map[string]string `json:"node_selector,omitempty"`
	Annotations  map[string]string `json:"annotations,omitempty"`
	// Resources are a container's, as Kubernetes spells them.
	Resources map[string]any `json:"resources,omitempty"`
}

// Stress is the stress check.
type Stress struct {
	Samples    *int    `json:"samples,omitempty"`
	MaxLatency float64 `json:"max_latency,omitempty"`
}

// Profiler has those flags of `bora profile` that generation_params does not settle.
type Profiler struct {
	Batches      []int    `json:"batches,omitzero"`
	Samples      *int     `json:"samples,omitempty"`
	AutoBatch    *float64 `json:"auto_batch,omitempty"`
	Warmup       *int     `json:"warmup,omitempty"`
	BestOf       *int     `json:"best_of_n,omitempty"`
	InputTokens  *int     `json:"input_tokens,omitempty"`
	OutputTokens *int     `json:"output_tokens,omitempty"`
}

// Load reads a submission file. A relative path in it starts at the file's folder.
func Load(path string) (*Spec, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	folder, err := filepath.Abs(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	s := &Spec{folder: folder}
	if err = settings.Decode(data, s); err == nil {
		s.anchorPaths(folder)
		if s.Deployment.Base != "" {
			s.Deployment.Kind = cmp.Or(s.Deployment.Kind, Adapter)
		}
		err = s.validate()
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return s, nil
}

// anchorPaths makes paths absolute, so that they mean the same to a run resumed elsewhere.
func (s *Spec) anchorPaths(folder string) {
	absolute := func(path string) string {
		if rest, ok := strings.CutPrefix(path, "~/"); ok {
			home, _ := os.UserHomeDir()
			return filepath.Join(home, rest)
		}
		if path == "" || filepath.IsAbs(path) || strings.Contains(path, "://") {
			return path
		}
		return filepath.Join(folder, path)
	}
	s.Storage, s.FamilyFriendly.Conversations = absolute(s.Storage), absolute(s.FamilyFriendly.Conversations)
	s.Deployment.AdapterRoot = absolute(s.Deployment.AdapterRoot)
	if s.Calibrate != calibration.Off {
		s.Calibrate = absolute(s.Calibrate)
	}
	models := []*string{&s.RewardModel}
	for i := range s.Scorers {
		scorer := &s.Scorers[i]
		if models = append(models, &scorer.Model); scorer.TemplateFile() != "" {
			scorer.Template = absolute(scorer.Template)
		}
	}
	models = slices.DeleteFunc(models, func(model *string) bool { return *model == settings.DefaultModel || *model == settings.LogprobModel })
	for _, model := range append(models, &s.ModelRepo, &s.LoRA, &s.FamilyFriendly.Judge) {
		// What is not on the disk is a hub id, unless it can only be a path.
		if exists(absolute(*model)) || strings.HasPrefix(*model, ".") || strings.HasPrefix(*model, "~") {
			*model = absolute(*model)
		}
	}
}

// StoresInS3 reports whether the quantized model goes to object storage.
func (s *Spec) StoresInS3() bool { return strings.HasPrefix(s.Storage, "s3://") }

// IsAdapter reports whether only the adapter is deployed, onto a running base.
func (s *Spec) IsAdapter() bool { return s.Deployment.Kind == Adapter }

// IsURL tells a server's address from a submission's id, a hub id and a folder.
func IsURL(ref string) bool {
	return strings.HasPrefix(ref, "http://") || strings.HasPrefix(ref, "https://")
}

func (s *Spec) validate() error {
	if s.ModelRepo == "" && !s.IsAdapter() {
		return errors.New("model_repo is missing: give a hub id or a folder")
	}
	if strings.Contains(s.Storage, "://") && !s.StoresInS3() {
		return fmt.Errorf("storage is %q; it must be a folder or an s3:// URL", s.Storage)
	}
	_, profileErr := s.QuantProfile()
	return cmp.Or(profileErr, s.Validate(), s.validateAdapter(),
		within("calibrate", new(calibration.Text).Set(s.Calibrate)),
		within("profiler", s.ProfileSettings().Validate()),
		within("stress", s.StressOptions().Validate()),
		within("deployment", s.validateDeployment()),
		within("deployment.args", s.validateArgs()), s.validateRanking(),
		within("family_friendly", s.FamilyFriendly.validate()))
}

func within(section string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", section, err)
}

func (s *Spec) validateDeployment() error {
	d := s.Deployment
	onCluster := d.Context+d.Namespace+d.Runtime+d.ServiceAccount+d.Secret+d.StorageContainer+d.URL != "" || len(d.NodeSelector)+len(d.Annotations)+len(d.Resources) > 0
	switch {
	case !slices.Contains([]string{"", Local, KServe, Adapter}, d.Kind):
		return fmt.Errorf("kind is %q; it must be %s, %s or %s", d.Kind, Local, KServe, Adapter)
	case s.IsAdapter() != (d.Base != ""):
		return errors.New("base and kind: adapter go together: base is the submission, or the server's URL, to load the adapter into")
	case s.IsAdapter() && IsURL(d.Base) != (d.AdapterRoot != ""):
		return errors.New("adapter_root goes with a URL as base, and is where this machine has that server's --adapter-root")
	case d.AdapterRoot != "" && (d.Kind == KServe || !filepath.IsAbs(d.AdapterRoot)):
		return errors.New("adapter_root is a folder, for a server that reads this machine's disk")
	case d.ReadyTimeout < 0 || d.ReadyTimeout > 1e9:
		return fmt.Errorf("ready_timeout is %v; it must be a number of seconds", d.ReadyTimeout)
	case d.Kind != KServe && onCluster:
		return errors.New("it has keys for a cluster, so it needs kind: kserve")
	case d.Kind == KServe && !s.StoresInS3():
		return errors.New("a cluster cannot read this machine's disk: set storage to an s3:// URL")
	}
	return nil
}

// FileFlags are the server's flags that name a file, other than a model, on which its replies depend.
var FileFlags = []string{"--tokenizer", "--chat-template", "--reward-template"}

// validateArgs refuses a flag that the server would get twice, or whose file it could not read.
func (s *Spec) validateArgs() error {
	d := s.Deployment
	for _, flag := range []struct {
		name, wayOut string
		given        bool
	}{
		{"--model", "name the model in model_repo", true},
		{"--config", "write that file's keys in this one", true},
		{"--adapter-root", "keep only adapter_root", d.AdapterRoot != ""},
		{"--http", "change it in the runtime", d.Kind == KServe && d.Runtime == ""},
	} {
		if flag.given && spawn.CountFlag(d.Args, flag.name) > 0 {
			return fmt.Errorf("the deployment gives %s itself: %s", flag.name, flag.wayOut)
		}
	}
	for _, flag := range append([]string{"--reward-model"}, FileFlags...) {
		// Any other absolute path may be in the image.
		path, _ := spawn.CutFlag(d.Args, flag)
		if d.Kind == KServe && path != "" && (exists(path) || !filepath.IsAbs(path) && (isLocal(path) || exists(filepath.Join(s.folder, path)))) {
			return fmt.Errorf("%s is %s, but a cluster cannot read this machine's disk", flag, path)
		}
	}
	if name := spawn.RepeatedFlag(d.Args); name != "" {
		return fmt.Errorf("%s takes one value, and is given twice", name)
	}
	return nil
}

// validateAdapter refuses the keys that the base has settled.
func (s *Spec) validateAdapter() error {
	if !s.IsAdapter() {
		return nil
	}
	if s.LoRA == "" {
		return errors.New("lora is missing: give the adapter's hub id or folder")
	}
	for _, key := range []struct {
		name string
		set  bool
	}{
		{"profile", s.Profile != ""}, {"calibrate", s.Calibrate != ""}, {"device", s.Device != ""}, {"storage", s.Storage != ""},
		{"deployment.args", len(s.Deployment.Args) > 0},
	} {
		if key.set {
			return fmt.Errorf("%s is the base's to choose: leave it out, or leave out deployment.base to merge the adapter", key.name)
		}
	}
	return nil
}

// QuantProfile is the profile, s0 by default.
func (s *Spec) QuantProfile() (quant.Profile, error) {
	return quant.ParseProfile(cmp.Or(s.Profile, string(quant.S0)))
}

// override sets a value from the first of the choices that is given.
func override[T any](value *T, choices ...*T) {
	if choice := cmp.Or(choices...); choice != nil {
		*value = *choice
	}
}

// ProfileSettings measure the work that the deployment is configured for.
func (s *Spec) ProfileSettings() bench.Settings {
	settings, p, g := bench.DefaultSettings(), s.Profiler, s.GenerationParams
	if p.Batches != nil {
		settings.Batches, settings.AutoBatch = p.Batches, 0
	}
	override(&settings.AutoBatch, p.AutoBatch)
	override(&settings.Samples, p.Samples)
	override(&settings.Warmup, p.Warmup)
	override(&settings.BestOf, p.BestOf, g.BestOf)
	override(&settings.InputTokens, p.InputTokens, g.MaxInputTokens)
	override(&settings.OutputTokens, p.OutputTokens, g.MaxOutputTokens)
	override(&settings.Temperature, g.Temperature)
	override(&settings.TopP, g.TopP)
	override(&settings.TopK, g.TopK)
	override(&settings.MinP, g.MinP)
	override(&settings.PresencePenalty, g.PresencePenalty)
	override(&settings.FrequencyPenalty, g.FrequencyPenalty)
	override(&settings.RepetitionPenalty, g.RepetitionPenalty)
	return settings
}

// StressOptions send the profiler's workload.
func (s *Spec) StressOptions() bench.StressOptions {
	options := bench.StressOptions{Workload: s.ProfileSettings().Workload, Requests: 5, MaxLatency: s.Stress.MaxLatency}
	override(&options.Requests, s.Stress.Samples)
	return options
}
