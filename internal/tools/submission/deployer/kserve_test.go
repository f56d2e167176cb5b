package deployer

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"bora/internal/settings"
	"bora/internal/testkit/kubetest"
	"bora/internal/tools/submission/spec"
)

// The API server is real, and the test plays KServe's controller.
func TestKServe(t *testing.T) {
	if _, err := exec.LookPath("kubectl"); err != nil {
		t.Skip("kubectl is not on PATH (conda-forge has kubernetes-client)")
	}
	cluster := kubetest.Start(t)
	t.Setenv("HOME", t.TempDir()) // kubectl keeps a cache there
	empty := filepath.Join(t.TempDir(), "empty")
	check(t, os.WriteFile(empty, nil, 0o600))
	const id = "chat-s0-0a1b2c"
	s := &spec.Spec{Deployment: spec.Deployment{Kind: spec.KServe, Args: []string{"--name=a: \"b\"\n- c"}, Cluster: spec.Cluster{
		ServiceAccount: "reader", StorageContainer: "bora", NodeSelector: map[string]string{"nvidia.com/gpu.product": "NVIDIA-L40S"},
	}}}

	s.Scorers = []settings.Scorer{{APIKeyEnv: "GUARD_KEY"}, {}, {APIKeyEnv: "GUARD_KEY"}}

	t.Setenv("KUBECONFIG", cluster.Kubeconfig)
	place, err := Locate(t.Context(), s.Deployment)
	check(t, err)
	// From here on, only the record says which cluster is meant.
	t.Setenv("KUBECONFIG", empty)
	_, err = Locate(t.Context(), s.Deployment)
	wantError(t, err, "current-context")

	d, err := New(place, id, t.TempDir(), "")
	check(t, err)
	check(t, d.Template(s, "s3://models/"+id))
	wantExists(t, d, false)
	// A new API server takes a moment to list its custom resources to kubectl.
	_ = pollFor(t.Context(), time.Minute, func() (bool, error) { return d.Deploy(t.Context()) == nil, nil })
	check(t, d.Deploy(t.Context()))
	wantExists(t, d, true)

	path := kubetest.InferenceServices + "/" + id
	stored, err := cluster.Do(http.MethodGet, path, nil)
	check(t, err)
	var object struct {
		Spec struct {
			Predictor struct {
				ServiceAccountName, StorageContainerName string
				Model                                    struct {
					StorageURI string
					Args       []string
					Env        []struct {
						Name      string
						ValueFrom struct{ SecretKeyRef struct{ Name, Key string } }
					}
				}
			}
		}
	}
	check(t, json.Unmarshal(stored, &object))
	if p := object.Spec.Predictor; p.ServiceAccountName != "reader" || p.StorageContainerName != "bora" || p.Model.StorageURI != "s3://models/"+id+"/" ||
		fmt.Sprint(p.Model.Env) != "[{GUARD_KEY {{bora GUARD_KEY}}}]" ||
		!slices.Equal(p.Model.Args, []string{"--config=/mnt/models/bora_config.json", s.Deployment.Args[0]}) {
		t.Errorf("the cluster holds %s", stored)
	}

	waitAfter := func(status string, patience time.Duration) (Endpoint, error) {
		_, err := cluster.Do(http.MethodPatch, path+"/status", []byte(`{"status": `+status+`}`))
		check(t, err)
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		return d.WaitReady(ctx)
	}
	_, err = waitAfter(`{"conditions": [{"type": "Ready", "status": "False", "message": "no node has a GPU"}]}`, 5*time.Second)
	wantError(t, err, "no node has a GPU")

	pod := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/v1/models/"+id {
			t.Errorf("asked for %s", r.URL)
		}
		fmt.Fprint(w, `{"ready": true}`)
	}))
	defer pod.Close()
	endpoint, err := waitAfter(`{"url": "`+pod.URL+`", "conditions": [{"type": "Ready", "status": "True"}]}`, time.Minute)
	if err != nil || endpoint != (Endpoint{URL: pod.URL}) {
		t.Errorf("ready at %+v, error %v", endpoint, err)
	}
	_, err = waitAfter(`{"modelStatus": {"transitionStatus": "BlockedByFailedLoad",
		"lastFailureInfo": {"reason": "ModelLoadFailed", "message": "access denied"}}}`, time.Minute)
	wantError(t, err, "ModelLoadFailed: access denied")

	check(t, d.Remove(t.Context()))
	check(t, d.Remove(t.Context()))
	wantExists(t, d, false)

	s.Deployment.Resources = map[string]any{"limts": map[string]any{"cpu": 1}}
	check(t, d.Template(s, "s3://models/"+id))
	wantError(t, d.Deploy(t.Context()), "limts")
}

func TestTheDefaultMemoryIsTheShippedServices(t *testing.T) {
	shipped, err := os.ReadFile("../../../../deploy/kserve/mistral-small-24b-a100.yaml")
	if err != nil || !strings.Contains(string(shipped), "memory: "+defaultMemory) {
		t.Errorf("the shipped service does not ask for %s (error %v)", defaultMemory, err)
	}
}
