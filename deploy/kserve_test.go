// Package deploy_test holds the manifests to the rules that the cluster check cannot show.
package deploy_test

import (
	"bytes"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"

	"bora/internal/checkpoint"
	"bora/internal/settings"
	"bora/internal/tools/submission/pipeline"
	"bora/quant"
)

const (
	runtimeFile = "kserve/runtime.yaml"
	storageFile = "kserve/storage.yaml"
)

// serviceFiles are for Knative. Each has a twin in kserve/standard.
var serviceFiles = []string{"kserve/mistral-small-24b-a100.yaml", "kserve/mistral-nemo-12b-l40s.yaml"}

type object = map[string]any

func readFile(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

// manifests returns a file's documents. A service's file has its ConfigMap first.
func manifests(t *testing.T, path string) (first, last []byte) {
	t.Helper()
	documents := bytes.Split(readFile(t, path), []byte("\n---\n"))
	return documents[0], documents[len(documents)-1]
}

func parse[T any](t *testing.T, manifest []byte) T {
	t.Helper()
	var value T
	if err := yaml.Unmarshal(manifest, &value); err != nil {
		t.Fatalf("%v, in:\n%s", err, manifest)
	}
	return value
}

// decode reads a file's last document.
func decode[T any](t *testing.T, path string) T {
	t.Helper()
	_, manifest := manifests(t, path)
	return parse[T](t, manifest)
}

// mountedConfig follows a service's --config through its mount and volume to its ConfigMap.
func mountedConfig(t *testing.T, serviceFile string) (path, text string) {
	t.Helper()
	first, last := manifests(t, serviceFile)
	configMap := parse[struct {
		Metadata struct{ Name string }
		Data     map[string]string
	}](t, first)
	predictor := parse[inferenceService](t, last).Spec.Predictor
	path = predictor.Model.Args[slices.Index(predictor.Model.Args, "--config")+1]
	mount, volume := predictor.Model.Mounts[0], predictor.Volumes[0]
	text = configMap.Data[filepath.Base(path)]
	if text == "" || mount["mountPath"] != filepath.Dir(path) || mount["name"] != volume["name"] ||
		volume["configMap"].(object)["name"] != configMap.Metadata.Name {
		t.Fatalf("%s: nothing is mounted at %s", serviceFile, path)
	}
	return path, text
}

type storageContainer[Container any] struct {
	Spec struct {
		Formats   []struct{ Prefix, Regex string } `yaml:"supportedUriFormats"`
		Container Container
	}
}

type inferenceService struct {
	Metadata struct {
		Name        string
		Annotations map[string]string
	}
	Spec struct {
		Predictor struct {
			Storage      string `yaml:"storageContainerName"`
			Timeout      int
			Grace        *int   `yaml:"terminationGracePeriodSeconds"`
			NodeSelector object `yaml:"nodeSelector"`
			Volumes      []object
			ScaleTarget  int `yaml:"scaleTarget"`
			AutoScaling  struct {
				Metrics []struct {
					External struct {
						Metric struct{ Query string }
						Target struct{ Value string }
					}
				}
			} `yaml:"autoScaling"`
			Model struct {
				Runtime   string
				URI       string                `yaml:"storageUri"`
				Format    struct{ Name string } `yaml:"modelFormat"`
				Args      []string
				Mounts    []object `yaml:"volumeMounts"`
				Resources object
				Lifecycle *struct {
					PreStop struct{ Sleep struct{ Seconds int } } `yaml:"preStop"`
				}
			}
		}
	}
}

func (s inferenceService) graceSeconds(t *testing.T) int {
	args := s.Spec.Predictor.Model.Args
	grace, err := time.ParseDuration(args[slices.Index(args, "--grace")+1])
	if err != nil {
		t.Fatal(err)
	}
	return int(grace.Seconds())
}

func TestServicesFitKnative(t *testing.T) {
	// Knative's proxy waits for this many seconds of silence before it lets SIGTERM through.
	const proxyDrain = 30
	runtime := decode[struct{ Spec struct{ Containers []object } }](t, runtimeFile).Spec.Containers[0]
	for _, path := range serviceFiles {
		service := decode[inferenceService](t, path)
		predictor := service.Spec.Predictor
		if service.Metadata.Annotations["autoscaling.knative.dev/target-utilization-percentage"] != "100" {
			t.Errorf("%s: Knative would aim below scaleTarget", path)
		}
		if predictor.Grace != nil || predictor.Model.Lifecycle != nil || runtime["lifecycle"] != nil {
			t.Errorf("%s: Knative refuses terminationGracePeriodSeconds and lifecycle", path)
		}
		if proxyDrain+service.graceSeconds(t) >= predictor.Timeout {
			t.Errorf("%s: a timeout of %d s kills the pod before --grace is over", path, predictor.Timeout)
		}
	}
}

// The cluster check runs the Standard files, so this carries what it shows over to Knative's.
func TestStandardServicesDifferOnlyInScalingAndStopping(t *testing.T) {
	for _, path := range serviceFiles {
		twinPath := filepath.Join("kserve/standard", filepath.Base(path))
		knative, twin := decode[inferenceService](t, path).Spec.Predictor, decode[inferenceService](t, twinPath)
		standard := twin.Spec.Predictor
		if sleep := standard.Model.Lifecycle.PreStop.Sleep.Seconds; sleep == 0 || sleep+twin.graceSeconds(t) >= *standard.Grace {
			t.Errorf("%s: a preStop of %d s and --grace do not fit in %d s", twinPath, sleep, *standard.Grace)
		}
		scaling := standard.AutoScaling.Metrics[0].External
		for _, gauge := range []string{"vllm:num_requests_running", "vllm:num_requests_waiting"} {
			if !strings.Contains(scaling.Metric.Query, gauge+`{model_name="`+twin.Metadata.Name+`"}`) {
				t.Errorf("%s: it does not scale on its own %s", twinPath, gauge)
			}
		}

		standard.ScaleTarget, standard.AutoScaling = parse[int](t, []byte(scaling.Target.Value)), knative.AutoScaling
		standard.Timeout, standard.Grace, standard.Model.Lifecycle = knative.Timeout, nil, nil
		_, config := mountedConfig(t, path)
		if _, twinConfig := mountedConfig(t, twinPath); twinConfig != config || !reflect.DeepEqual(standard, knative) {
			t.Errorf("%s and %s have drifted apart", path, twinPath)
		}
	}
}

func TestStorageContainerClaimsOnlyOurURIs(t *testing.T) {
	formats := decode[storageContainer[object]](t, storageFile).Spec.Formats
	want := map[string]bool{
		"bora+s3://models/chat": true, "bora+gs://models/chat": true, "bora+hf://org/chat": true,
		"s3://models/bora/": false, "s3://models/chat-q4/": false, "s3://models/chat-3fa9c1/": false, "hf://org/chat": false,
	}
	for _, profile := range []quant.Profile{quant.None, quant.S0, quant.Q4} {
		for _, name := range []string{"", "7B", "Mistral-Small-24B-Instruct-2501"} {
			want["s3://models/"+pipeline.NewID(name, string(profile))+"/"] = true
		}
	}
	for uri, ours := range want {
		if ours != slices.ContainsFunc(formats, func(f struct{ Prefix, Regex string }) bool {
			return strings.HasPrefix(uri, f.Prefix) && regexp.MustCompile(f.Regex).MatchString(uri)
		}) {
			t.Errorf("%s: claimed is %v", uri, !ours)
		}
	}
}

func TestServicesStepTheirWindows(t *testing.T) {
	for i, meanWindow := range []int{1024, 1280} {
		_, text := mountedConfig(t, serviceFiles[i])
		var file settings.File
		if err := settings.Decode([]byte(text), &file); err != nil {
			t.Fatal(err)
		}
		limit, step := *file.GenerationParams.MaxInputTokens, *file.Formatter.TruncateStep
		if step == 0 || limit-step/2 != meanWindow {
			t.Errorf("%s: a limit of %d and a step of %d do not give a mean window of %d", serviceFiles[i], limit, step, meanWindow)
		}
	}
}

func TestStorageContainerFetchesOnlyWhatIsRead(t *testing.T) {
	var patterns []string
	for _, variable := range decode[storageContainer[struct {
		Env []struct{ Name, Value string }
	}]](t, storageFile).Spec.Container.Env {
		if variable.Name == "STORAGE_ALLOW_PATTERNS" {
			patterns = strings.Split(variable.Value, ", ")
		}
	}
	fetched := func(name string) bool {
		return slices.ContainsFunc(patterns, func(pattern string) bool { ok, _ := filepath.Match(pattern, name); return ok })
	}
	stored, err := filepath.Glob("../internal/model/testdata/format-v1/checksummed/*")
	if len(stored) == 0 {
		t.Fatalf("there is no stored sample (%v)", err)
	}
	for i, path := range stored {
		stored[i] = filepath.Base(path)
	}
	for _, path := range slices.Concat(stored, []string{"model.safetensors", checkpoint.SettingsFile},
		checkpoint.TokenizerFiles(func(string) bool { return true }),
		checkpoint.TokenizerFiles(func(name string) bool { return name != "tokenizer.json" && name != "tekken.json" })) {
		if !fetched(path) {
			t.Errorf("%s is left out", path)
		}
	}
	for _, name := range []string{"consolidated.safetensors", "pytorch_model.bin", "model.Q4_0.gguf", "optimizer.pt", "checkpoint-500/model.safetensors"} {
		if fetched(name) {
			t.Errorf("%s is fetched", name)
		}
	}
}
