package deployer

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"time"

	"bora/internal/tools/client"
	"bora/internal/tools/submission/records"
	"bora/internal/tools/submission/spec"
)

// kserve is an InferenceService named after the submission.
type kserve struct {
	id, folder string
	place      records.Deployment
}

func (k *kserve) Check(ctx context.Context, s *spec.Spec, storedModel string) error {
	if err := k.checkKeys(ctx, s); err != nil {
		return err
	}
	_, err := k.manifest(ctx, s, storedModel)
	return err
}

func (k *kserve) Template(ctx context.Context, s *spec.Spec, storedModel string) error {
	manifest, err := k.manifest(ctx, s, storedModel)
	if err != nil {
		return err
	}
	return WriteJSON(filepath.Join(k.folder, manifestFile), manifest)
}

func applying(args ...string) []string {
	return append([]string{"apply", "--server-side", "--field-manager=bora"}, args...)
}

func (k *kserve) Deploy(ctx context.Context) error {
	_, err := kubectl(ctx, k.place, nil, applying("--filename="+filepath.Join(k.folder, manifestFile))...)
	return err
}

// request gets or deletes the service, and returns nil if there is none. Naming
// it by its path makes that the answer on a cluster without KServe too.
func (k *kserve) request(ctx context.Context, verb string) ([]byte, error) {
	path := "/apis/serving.kserve.io/v1beta1/namespaces/" + url.PathEscape(k.place.Namespace) + "/inferenceservices/" + k.id
	output, err := kubectl(ctx, k.place, nil, verb, "--raw="+path)
	if refusedAs(err, "NotFound") {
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

func (k *kserve) podSelector() string { return "--selector=serving.kserve.io/inferenceservice=" + k.id }

func (k *kserve) Exists(ctx context.Context) (bool, error) {
	found, err := k.get(ctx)
	return found != nil, err
}

func (k *kserve) WaitReady(ctx context.Context) (Endpoint, error) {
	var endpoint Endpoint
	// What may pass, such as a lost connection, is only the reason given on giving up.
	var obstacle error
	err := poll(ctx, time.Second, func() (done bool, err error) {
		if endpoint.URL, err = k.reach(ctx); isHopeless(err) {
			return false, err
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

// reach returns the service's URL if it answers there, and otherwise says why not.
func (k *kserve) reach(ctx context.Context) (string, error) {
	found, err := k.get(ctx)
	if err != nil {
		return "", err
	}
	if found == nil {
		return "", hopeless{errors.New("the InferenceService has been deleted")}
	}
	if err := found.unready(); err != nil {
		// In Standard mode KServe does not watch the server's container, so only the pods tell of a crash.
		var pods podList
		unlisted := kubectlJSON(ctx, k.place, nil, &pods, "get", "pods", k.podSelector())
		if ofPod := pods.unready(); isHopeless(ofPod) || ofPod != nil && !isHopeless(err) {
			return "", ofPod
		}
		return "", errors.Join(err, unlisted)
	}
	// The way from here may open after KServe says Ready.
	root := cmp.Or(found.Metadata.Annotations[urlAnnotation], found.Status.URL)
	switch err := Probe(ctx, k.id, records.Deployment{Kind: spec.KServe, URL: root}); {
	case errors.Is(err, ErrNoKey):
		return "", hopeless{fmt.Errorf("set %s to the key that the service has from its Secret: %w", client.APIKeyVariable, err)}
	case err != nil:
		return "", fmt.Errorf("KServe reports it ready, but it does not answer here (see deployment.url): %w", err)
	}
	return root, nil
}

func (k *kserve) Remove(ctx context.Context) error {
	// The cluster finishes a deletion by itself.
	_, err := k.request(ctx, "delete")
	return err
}
