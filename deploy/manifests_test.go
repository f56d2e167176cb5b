// Package deploy_test checks the manifests against a real API server, and the
// ServingRuntime's arguments and probes against a real binary.
package deploy_test

import (
	"bytes"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"

	"bora/internal/checkpoint"
	"bora/internal/settings"
	"bora/internal/testkit/kubetest"
)

const (
	runtimeFile = "kserve/runtime.yaml"
	storageFile = "kserve/storage.yaml"
)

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

type servingRuntime[Container any] struct {
	Metadata struct{ Name string }
	Spec     struct {
		Formats     []struct{ Name string } `yaml:"supportedModelFormats"`
		Containers  []Container
		Volumes     []object
		Annotations map[string]string
	}
}

type storageContainer[Container any] struct {
	Metadata struct{ Name string }
	Spec     struct {
		Formats   []struct{ Prefix string } `yaml:"supportedUriFormats"`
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
			Model        struct {
				Runtime   string
				URI       string                `yaml:"storageUri"`
				Format    struct{ Name string } `yaml:"modelFormat"`
				Args      []string
				Mounts    []object `yaml:"volumeMounts"`
				Resources object
			}
		}
	}
}

// These are rules of KServe's controller and of Knative, which no schema holds.
func TestServicesFitTheRuntimeAndKnative(t *testing.T) {
	// Knative's proxy waits for this much silence before it lets SIGTERM through.
	const proxyDrain = 30 * time.Second
	runtime := decode[servingRuntime[object]](t, runtimeFile)
	if a := runtime.Spec.Annotations; a["prometheus.io/scrape"] != "true" || a["serving.kserve.io/enable-prometheus-scraping"] != "false" ||
		!bytes.Contains(readFile(t, runtimeFile), []byte("containerPort: "+a["prometheus.io/port"]+"\n")) {
		t.Errorf("Prometheus would not scrape the server's port, by %v", a)
	}
	storage := decode[storageContainer[object]](t, storageFile)
	for _, path := range serviceFiles {
		service := decode[inferenceService](t, path)
		predictor := service.Spec.Predictor
		model := predictor.Model
		scheme, _, _ := strings.Cut(model.URI, "://")
		if predictor.Storage != storage.Metadata.Name || !slices.Contains(storage.Spec.Formats, struct{ Prefix string }{scheme + "://"}) {
			t.Errorf("%s: %s does not download %s", path, storageFile, model.URI)
		}
		if service.Metadata.Annotations["autoscaling.knative.dev/target-utilization-percentage"] != "100" {
			t.Errorf("%s: Knative would aim below scaleTarget", path)
		}
		if model.Runtime != runtime.Metadata.Name || !slices.Contains(runtime.Spec.Formats, model.Format) {
			t.Errorf("%s: the runtime does not serve %q as %q", path, model.Format.Name, model.Runtime)
		}
		if predictor.Grace != nil {
			t.Errorf("%s: Knative refuses terminationGracePeriodSeconds", path)
		}
		grace, err := time.ParseDuration(model.Args[slices.Index(model.Args, "--grace")+1])
		if err != nil || proxyDrain+grace >= time.Duration(predictor.Timeout)*time.Second {
			t.Errorf("%s: a timeout of %d s kills the pod before --grace %v is over (%v)", path, predictor.Timeout, grace, err)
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

func TestManifestsOnAnAPIServer(t *testing.T) {
	cluster := kubetest.Start(t)

	t.Run("a wrong manifest is refused", func(t *testing.T) {
		for _, c := range []struct{ collection, path, right, wrong, named string }{
			{kubetest.ServingRuntimes, runtimeFile, "readinessProbe:", "readynessProbe:", "readynessProbe"},
			{kubetest.ServingRuntimes, runtimeFile, "containerPort: 8080", "containerPort: http", "containerPort"},
			{kubetest.InferenceServices, serviceFiles[0], "scaleMetric: concurrency", "scaleMetric: tokens", "scaleMetric"},
			{kubetest.InferenceServices, serviceFiles[0], "timeout:", "timeoutSeconds:", "timeoutSeconds"},
			{kubetest.InferenceServices, serviceFiles[1], "memory: 160Gi", "memory: 160 GB", "memory"},
		} {
			_, manifest := manifests(t, c.path)
			manifest = bytes.Replace(manifest, []byte(c.right), []byte(c.wrong), 1)
			if err := cluster.Create(c.collection, manifest); err == nil || !strings.Contains(err.Error(), c.named) {
				t.Errorf("%q: got %v, want a refusal that names %s", c.wrong, err, c.named)
			}
		}
	})

	t.Run("ours are accepted", func(t *testing.T) {
		if err := cluster.Create(kubetest.ServingRuntimes, readFile(t, runtimeFile)); err != nil {
			t.Error(err)
		}
		for _, path := range serviceFiles {
			configMap, service := manifests(t, path)
			if err := cluster.Create("/api/v1/namespaces/default/configmaps", configMap); err != nil {
				t.Error(err)
			}
			if err := cluster.Create(kubetest.InferenceServices, service); err != nil {
				t.Error(err)
			}
		}
	})

	// A pod is validated far more closely than the same fields inside a custom resource.
	t.Run("their pods meet the restricted security standard", func(t *testing.T) {
		const enforce = `{"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}`
		if _, err := cluster.Do(http.MethodPatch, "/api/v1/namespaces/default", []byte(enforce)); err != nil {
			t.Fatal(err)
		}
		createPod := func(name string, service inferenceService, overrides object) error {
			runtime := decode[servingRuntime[object]](t, runtimeFile).Spec
			container, initializer := runtime.Containers[0], decode[storageContainer[object]](t, storageFile).Spec.Container
			initializer["image"] = "kserve/storage-initializer"
			container["resources"] = service.Spec.Predictor.Model.Resources
			for _, mount := range service.Spec.Predictor.Model.Mounts {
				container["volumeMounts"] = append(container["volumeMounts"].([]any), mount)
			}
			maps.Copy(initializer, overrides)
			pod, err := yaml.Marshal(object{
				"apiVersion": "v1", "kind": "Pod", "metadata": object{"name": name},
				"spec": object{
					"containers": []object{container}, "initContainers": []object{initializer},
					"volumes":      slices.Concat(runtime.Volumes, service.Spec.Predictor.Volumes),
					"nodeSelector": service.Spec.Predictor.NodeSelector,
				},
			})
			if err != nil {
				return err
			}
			return cluster.Create("/api/v1/namespaces/default/pods", pod)
		}
		for _, path := range serviceFiles {
			service := decode[inferenceService](t, path)
			if err := createPod(service.Metadata.Name, service, nil); err != nil {
				t.Error(err)
			}
			if err := createPod("unconfined", service, object{"securityContext": nil}); err == nil || !strings.Contains(err.Error(), "PodSecurity") {
				t.Errorf("a downloader without the security context: got %v, want a refusal", err)
			}
		}
	})
}
