package deployer

import (
	"cmp"
	"context"
	"encoding/json"
	"strings"
	"time"

	"bora/internal/tools/spawn"
	"bora/internal/tools/submission/spec"
)

const (
	manifestFile = "inferenceservice.json"
	// urlAnnotation keeps the user's own way to the service beside the service.
	urlAnnotation = "bora/url"
	// shippedName is that of the runtime in deploy/kserve, and of the Secret that it reads.
	shippedName = "bora"
	// defaultMemory is that of the shipped 24B service. Half of what is free becomes the prefix
	// cache's host tier, without which most turns of live chats are computed again.
	defaultMemory = "96Gi"
	// preStopSeconds keeps a deleted pod serving until no node sends it new connections.
	preStopSeconds = 10
	// A pod is killed stopMargin after the server's --grace would end, had it no preStop.
	defaultGrace, stopMargin = 30 * time.Second, 30 * time.Second
)

type object = map[string]any

// manifest is the InferenceService, which the cluster has accepted in a dry run.
func (k *kserve) manifest(ctx context.Context, s *spec.Spec, storedModel string) (object, error) {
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
	model := object{
		"runtime":     cmp.Or(d.Runtime, shippedName),
		"modelFormat": object{"name": "huggingface"},
		// Without the slash, KServe would also fetch every key that only starts like this one.
		"storageUri": storedModel + "/",
		"args":       append([]string{"--config=/mnt/models/" + ConfigFile}, d.Args...),
		"resources":  d.Resources,
		"env":        keyVariables(s),
		// KServe gives the service account's keys only to its downloader, and the server fetches its scorers itself.
		"envFrom": []object{{"secretRef": object{"name": secretName(s), "optional": true}}},
		// A runtime of the user's own may lack this, and the server's error would then be lost.
		"terminationMessagePolicy": "FallbackToLogsOnError",
	}
	// Autoscaling would have the profile measure an unknown number of cards.
	predictor := object{"minReplicas": 1, "maxReplicas": 1, "model": model}
	if d.ServiceAccount != "" {
		predictor["serviceAccountName"] = d.ServiceAccount
	}
	if d.StorageContainer != "" {
		predictor["storageContainerName"] = d.StorageContainer
	}
	if d.NodeSelector != nil {
		predictor["nodeSelector"] = d.NodeSelector
	}
	manifest := object{
		"apiVersion": "serving.kserve.io/v1beta1",
		"kind":       "InferenceService",
		"metadata": object{
			"name": k.id, "namespace": k.place.Namespace,
			"labels": object{"app.kubernetes.io/managed-by": "bora"}, "annotations": annotations,
		},
		"spec": object{"predictor": predictor},
	}
	// Knative refuses these two, and drains a pod through its own proxy.
	standard, err := k.runsInStandardMode(ctx, manifest)
	if standard {
		model["lifecycle"] = object{"preStop": object{"sleep": object{"seconds": preStopSeconds}}}
		predictor["terminationGracePeriodSeconds"] = int((graceOf(d.Args) + stopMargin).Seconds())
	}
	return manifest, err
}

// runsInStandardMode asks KServe's webhook, which writes the cluster's default mode into a service.
func (k *kserve) runsInStandardMode(ctx context.Context, manifest object) (bool, error) {
	input, err := json.Marshal(manifest)
	if err != nil {
		return false, err
	}
	var admitted service
	err = kubectlJSON(ctx, k.place, input, &admitted, applying("--dry-run=server", "--filename=-")...)
	mode := admitted.Metadata.Annotations["serving.kserve.io/deploymentMode"]
	return mode == "Standard" || mode == "RawDeployment", err
}

func graceOf(args []string) time.Duration {
	flag, _ := spawn.CutFlag(args, "--grace")
	if grace, err := time.ParseDuration(flag); err == nil {
		return grace
	}
	return defaultGrace // The server names a value that is no duration.
}
