package deployer

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"bora/internal/tools/client"
	"bora/internal/tools/spawn"
	"bora/internal/tools/submission/records"
	"bora/internal/tools/submission/spec"
)

const (
	manifestFile = "inferenceservice.json"
	// urlAnnotation keeps the user's own way to the service beside the service.
	urlAnnotation = "bora/url"
	// defaultMemory is that of the shipped 24B service. Half of what is free becomes the prefix
	// cache's host tier, without which most turns of live chats are computed again.
	defaultMemory = "96Gi"
)

type object = map[string]any

// kserve is an InferenceService named after the submission. It goes through
// kubectl, which knows every way in which a kubeconfig can authenticate.
type kserve struct {
	id, folder string
	place      records.Deployment
}

func kubectl(ctx context.Context, place records.Deployment, args ...string) ([]byte, error) {
	command := exec.Command("kubectl",
		append([]string{"--context=" + place.Context, "--namespace=" + place.Namespace, "--request-timeout=60s"}, args...)...)
	command.Env = append(os.Environ(), "KUBECONFIG="+place.Kubeconfig)
	var output, complaint bytes.Buffer
	command.Stdout, command.Stderr = &output, &complaint
	if err := spawn.Run(ctx, command); err != nil {
		return nil, fmt.Errorf("kubectl %s: %w: %s", args[0], err, bytes.TrimSpace(complaint.Bytes()))
	}
	return output.Bytes(), nil
}

// locateCluster pins the kubeconfig's current context and namespace. It fails
// without one, where kubectl would go on to guess at an address.
func locateCluster(ctx context.Context, cluster spec.Cluster) (records.Deployment, error) {
	place := records.Deployment{Kind: spec.KServe, Context: cluster.Context, Namespace: cluster.Namespace}
	files := filepath.SplitList(os.Getenv("KUBECONFIG"))
	for i, file := range files {
		if absolute, err := filepath.Abs(file); err == nil && file != "" {
			files[i] = absolute
		}
	}
	place.Kubeconfig = strings.Join(files, string(filepath.ListSeparator))
	output, err := kubectl(ctx, place, "config", "view", "--minify", "--output=json")
	if err != nil {
		return place, err
	}
	var config struct {
		Contexts []struct {
			Name    string
			Context struct{ Namespace string }
		}
	}
	if err := json.Unmarshal(output, &config); err != nil || len(config.Contexts) != 1 {
		return place, errors.Join(errors.New("the kubeconfig has no current context"), err)
	}
	place.Context = config.Contexts[0].Name
	place.Namespace = cmp.Or(place.Namespace, config.Contexts[0].Context.Namespace, "default")
	return place, nil
}

func (k *kserve) Template(s *spec.Spec, storedModel string) error {
	d := s.Deployment
	// The download counts toward the progress deadline, and Knative's default is 10 minutes.
	annotations := object{"serving.knative.dev/progress-deadline": "30m"}
	for key, value := range d.Annotations {
		annotations[key] = value
	}
	if d.URL != "" {
		annotations[urlAnnotation] = strings.ReplaceAll(d.URL, "{id}", k.id)
	}
	if d.Resources == nil {
		card := object{"cpu": "4", "memory": defaultMemory, "nvidia.com/gpu": "1"}
		d.Resources = object{"requests": card, "limits": card}
	}
	predictor := object{
		// Autoscaling would have the profile measure an unknown number of cards.
		"minReplicas": 1,
		"maxReplicas": 1,
		"model": object{
			"runtime":     cmp.Or(d.Runtime, "bora"),
			"modelFormat": object{"name": "huggingface"},
			// Without the slash, KServe would also fetch every key that only starts like this one.
			"storageUri": storedModel + "/",
			"args":       append([]string{"--config=/mnt/models/" + ConfigFile}, d.Args...),
			"resources":  d.Resources,
			"env":        scorerKeys(s),
		},
	}
	if d.ServiceAccount != "" {
		predictor["serviceAccountName"] = d.ServiceAccount
	}
	if d.StorageContainer != "" {
		predictor["storageContainerName"] = d.StorageContainer
	}
	if d.NodeSelector != nil {
		predictor["nodeSelector"] = d.NodeSelector
	}
	return WriteJSON(filepath.Join(k.folder, manifestFile), object{
		"apiVersion": "serving.kserve.io/v1beta1",
		"kind":       "InferenceService",
		"metadata": object{
			"name": k.id, "namespace": k.place.Namespace,
			"labels": object{"app.kubernetes.io/managed-by": "bora"}, "annotations": annotations,
		},
		"spec": object{"predictor": predictor},
	})
}

// scorerKeys has the pod take each variable that a scorer names from a Secret.
func scorerKeys(s *spec.Spec) []object {
	env := []object{}
	for _, scorer := range s.Scorers {
		name := scorer.APIKeyEnv
		// The runtime gives the server's own key.
		if name != "" && name != client.APIKeyVariable && !slices.ContainsFunc(env, func(e object) bool { return e["name"] == name }) {
			secret := object{"name": cmp.Or(s.Deployment.Secret, "bora"), "key": name}
			env = append(env, object{"name": name, "valueFrom": object{"secretKeyRef": secret}})
		}
	}
	return env
}

func (k *kserve) Deploy(ctx context.Context) error {
	_, err := kubectl(ctx, k.place, "apply", "--server-side", "--field-manager=bora", "--filename="+filepath.Join(k.folder, manifestFile))
	return err
}

// service is the part of an InferenceService that says how it is doing.
type service struct {
	Metadata struct{ Annotations map[string]string }
	Status   struct {
		URL         string
		Conditions  []struct{ Type, Status, Reason, Message string }
		ModelStatus struct {
			TransitionStatus string
			LastFailureInfo  struct{ Reason, Message string }
		}
	}
}

// request gets or deletes the service, and returns nil if there is none. Naming
// it by its path makes that the answer on a cluster without KServe too.
func (k *kserve) request(ctx context.Context, verb string) ([]byte, error) {
	path := "/apis/serving.kserve.io/v1beta1/namespaces/" + url.PathEscape(k.place.Namespace) + "/inferenceservices/" + k.id
	output, err := kubectl(ctx, k.place, verb, "--raw="+path)
	if err != nil && strings.Contains(err.Error(), "Error from server (NotFound)") {
		return nil, nil
	}
	return output, err
}

// get returns nil if there is no such service.
func (k *kserve) get(ctx context.Context) (found *service, err error) {
	output, err := k.request(ctx, "get")
	if len(output) > 0 {
		err = json.Unmarshal(output, &found)
	}
	return found, err
}

func (k *kserve) Exists(ctx context.Context) (bool, error) {
	found, err := k.get(ctx)
	return found != nil, err
}

func (k *kserve) WaitReady(ctx context.Context) (Endpoint, error) {
	var endpoint Endpoint
	// What may pass, such as a lost connection, is only the reason given on giving up.
	var obstacle error
	err := poll(ctx, time.Second, func() (bool, error) {
		found, err := k.get(ctx)
		if err == nil {
			if err := found.failure(); err != nil {
				return false, err
			}
			endpoint.URL = cmp.Or(found.Metadata.Annotations[urlAnnotation], found.Status.URL)
			if err = found.unready(); err == nil {
				err = k.answers(ctx, endpoint.URL)
			}
		}
		if ctx.Err() == nil {
			obstacle = err
		}
		return err == nil, nil
	})
	if err != nil && ctx.Err() != nil && obstacle != nil {
		err = fmt.Errorf("%w: %w", err, obstacle)
	}
	return endpoint, err
}

// failure says why the service will never be ready.
func (s *service) failure() error {
	if s == nil {
		return errors.New("the InferenceService has been deleted")
	}
	if model := s.Status.ModelStatus; model.TransitionStatus == "BlockedByFailedLoad" || model.TransitionStatus == "InvalidSpec" {
		return fmt.Errorf("KServe reports %s: %s", cmp.Or(model.LastFailureInfo.Reason, model.TransitionStatus), model.LastFailureInfo.Message)
	}
	return nil
}

func (s *service) unready() error {
	for _, condition := range s.Status.Conditions {
		if condition.Type == "Ready" && condition.Status == "True" {
			return nil
		} else if condition.Type == "Ready" {
			return fmt.Errorf("KServe reports %s: %s", condition.Reason, condition.Message)
		}
	}
	return errors.New("the InferenceService has no status: is KServe's controller running?")
}

// answers checks the way from here to the service, which may open after KServe says Ready.
func (k *kserve) answers(ctx context.Context, root string) error {
	err := Probe(ctx, k.id, records.Deployment{Kind: spec.KServe, URL: root})
	if err != nil {
		return fmt.Errorf("KServe reports it ready, but it does not answer here (see deployment.url): %w", err)
	}
	return nil
}

func (k *kserve) Remove(ctx context.Context) error {
	// The cluster finishes a deletion by itself.
	_, err := k.request(ctx, "delete")
	return err
}
