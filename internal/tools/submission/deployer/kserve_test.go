package deployer

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"bora/internal/settings"
	"bora/internal/tools/client"
	"bora/internal/tools/submission/records"
	"bora/internal/tools/submission/spec"
)

// The cluster check runs submissions under KServe's controller. These are the cases that it cannot stage.

// newKServe has a script stand in for kubectl. It prints the answer whose key is among its arguments,
// and fails with one that opens with "Error".
func newKServe(t *testing.T, answers map[string]string) *kserve {
	folder := t.TempDir()
	script := "#!/bin/sh\ncase \"$*\" in\n"
	for argument, answer := range answers {
		ending := ""
		if strings.HasPrefix(answer, "Error") {
			ending = ">&2; exit 1"
		}
		script += fmt.Sprintf("*'%s'*) printf %%s '%s' %s;;\n", argument, answer, ending)
	}
	check(t, os.WriteFile(filepath.Join(folder, "kubectl"), []byte(script+"*) exit 2;;\nesac\n"), 0o700))
	t.Setenv("PATH", folder)
	return &kserve{id: "chat-s0-0a1b2c", folder: folder, place: records.Deployment{Kind: spec.KServe, Namespace: "chat"}}
}

func TestLocatePinsTheCurrentContext(t *testing.T) {
	k := newKServe(t, map[string]string{"config view": `{"contexts": [{"name": "east", "context": {"namespace": "lab"}}]}`})
	t.Chdir(k.folder)
	t.Setenv("KUBECONFIG", "config")
	place, err := Locate(t.Context(), spec.Deployment{Kind: spec.KServe})
	if err != nil || place.Context != "east" || place.Namespace != "lab" || place.Kubeconfig != filepath.Join(k.folder, "config") {
		t.Errorf("located %+v, error %v", place, err)
	}
	newKServe(t, map[string]string{"config view": `{}`})
	_, err = Locate(t.Context(), spec.Deployment{Kind: spec.KServe})
	wantError(t, err, "no current context")
}

func TestKServeManifest(t *testing.T) {
	const guardKey = `{"name":"GUARD_KEY","valueFrom":{"secretKeyRef":{"key":"GUARD_KEY","name":"bora","optional":false}}}`
	for _, c := range []struct {
		mode       string
		deployment spec.Deployment
		has, lacks []string
	}{
		{"Knative", spec.Deployment{},
			[]string{`{"key":"api-key","name":"bora","optional":false}}},` + guardKey + `]`, "FallbackToLogsOnError"}, []string{"lifecycle", "GracePeriod"}},
		{"Standard", spec.Deployment{Args: []string{"--grace", "2m", "--name=a: \"b\"\n- c"}},
			[]string{`"preStop"`, `"terminationGracePeriodSeconds":150`, `"--name=a: \"b\"\n- c"`}, nil},
		{"", spec.Deployment{Args: []string{"--no-auth"}}, []string{`{"key":"api-key","name":"bora","optional":true}`}, nil},
		{"", spec.Deployment{Args: []string{"--no-auth=false"}, Cluster: spec.Cluster{Secret: "ours"}},
			[]string{`{"key":"api-key","name":"ours","optional":false}`}, []string{`"name":"bora"`}},
		{"", spec.Deployment{Cluster: spec.Cluster{Runtime: "mine"}}, []string{`[` + guardKey + `]`}, []string{"api-key"}},
	} {
		k := newKServe(t, map[string]string{"--dry-run=server": `{"metadata": {"annotations": {"serving.kserve.io/deploymentMode": "` + c.mode + `"}}}`})
		s := &spec.Spec{Deployment: c.deployment}
		s.Scorers = []settings.Scorer{{APIKeyEnv: "GUARD_KEY"}, {}, {APIKeyEnv: "GUARD_KEY"}}
		manifest, err := k.manifest(t.Context(), s, "s3://models/"+k.id)
		check(t, err)
		text, err := json.Marshal(manifest)
		check(t, err)
		for want, parts := range map[bool][]string{true: c.has, false: c.lacks} {
			for _, part := range parts {
				if strings.Contains(string(text), part) != want {
					t.Errorf("%+v: has %s is %v, in %s", c.deployment, part, !want, text)
				}
			}
		}
	}
}

func TestKServeKeysAreCheckedFirst(t *testing.T) {
	const (
		missing   = "Error from server (NotFound)"
		forbidden = "Error from server (Forbidden)"
		theKey    = `{"data": {"api-key": "a2V5Cg=="}}` // "key", and a line break
	)
	for _, c := range []struct{ secret, ours, flag, scorerKey, want string }{
		{secret: theKey, ours: "key"},
		{secret: theKey, ours: "named", flag: "--api-keys=/etc/keys.yaml"},
		{secret: forbidden, ours: "any"},
		{secret: missing, flag: "--no-auth"},
		{secret: forbidden, want: `set BORA_API_KEY to the api-key of the Secret "bora" in the namespace "chat"`},
		{secret: `{"data": {"api-key": ""}}`, ours: "key", want: "has no api-key"},
		{secret: theKey, ours: "key", scorerKey: "GUARD_KEY", want: "has no GUARD_KEY"},
		{secret: missing, scorerKey: "GUARD_KEY", want: `bora --from-literal api-key="$BORA_API_KEY" --from-literal GUARD_KEY="$GUARD_KEY"`},
	} {
		t.Setenv(client.APIKeyVariable, c.ours)
		s := &spec.Spec{Deployment: spec.Deployment{Args: strings.Fields(c.flag)}}
		s.Scorers = []settings.Scorer{{APIKeyEnv: c.scorerKey}}
		if err := newKServe(t, map[string]string{"secret/bora": c.secret}).checkKeys(t.Context(), s); c.want != "" {
			wantError(t, err, c.want)
		} else if err != nil {
			t.Errorf("%+v: %v", c, err)
		}
	}
}

func TestKServeSaysWhyItIsNotReady(t *testing.T) {
	const starting = `"conditions": [{"type": "Ready", "status": "False", "reason": "Starting"}]`
	container := func(name, state string) string {
		return `"containerStatuses": [{"name": "` + name + `", ` + state + `}]`
	}
	waiting := func(reason, message string) string {
		return container(serverContainer, `"state": {"waiting": {"reason": "`+reason+`", "message": "`+message+`"}}`)
	}
	refused := func(message string) string {
		return `"conditions": [{"type": "PredictorReady", "status": "False", "reason": "FailedCreate", "message": "` + message + `"}]`
	}
	const killed = `"state": {"terminated": {"exitCode": 137, "reason": "OOMKilled"}}`
	for _, c := range []struct {
		service, pod, want string
		hopeless           bool
	}{
		{"", "", "controller running?", false},
		{starting, `"conditions": [{"type": "PodScheduled", "status": "False", "message": "no GPU"}]`, "no node: no GPU", false},
		{starting, waiting("ImagePullBackOff", "registry.example.com"), "registry.example.com", false},
		{starting, waiting("CreateContainerConfigError", "failed to sync secret cache"), "failed to sync", false},
		{starting, `"phase": "Failed", ` + container(serverContainer, killed), "Starting", false},
		{starting, container("istio-proxy", killed), "Starting", false},
		{refused("exceeded quota: gpus"), "", "exceeded quota", false},
		{refused("serviceaccount not found"), "", "serviceaccount", true},
		{starting, container(serverContainer, killed), "status 137 (OOMKilled)", true},
		{starting, waiting("CrashLoopBackOff", "") + `, "initContainerStatuses": [{"name": "storage-initializer", "state": {"waiting": {"reason": "CrashLoopBackOff"}},
			"lastState": {"terminated": {"exitCode": 1, "reason": "Error", "message": "Copying\nNo such bucket\n"}}}]`, "(Error): No such bucket", true},
		{`"modelStatus": {"transitionStatus": "BlockedByFailedLoad", "lastFailureInfo": {"reason": "ModelLoadFailed", "message": "level=INFO\nbora: no weights"}}`,
			waiting("ImagePullBackOff", "later"), "ModelLoadFailed: no weights", true},
	} {
		k := newKServe(t, map[string]string{"--raw": `{"status": {` + c.service + `}}`, "get pods": `{"items": [{"status": {` + c.pod + `}}]}`})
		_, err := k.reach(t.Context())
		if wantError(t, err, c.want); isHopeless(err) != c.hopeless {
			t.Errorf("%v: hopeless is %v", err, !c.hopeless)
		}
	}
}

func TestKServeWaitsOnlyForWhatMayPass(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	statuses := make(chan int, 3)
	pod := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		select {
		case status := <-statuses:
			w.WriteHeader(status)
			fmt.Fprint(w, "{}")
		default:
			cancel()
		}
	}))
	defer pod.Close()
	k := newKServe(t, map[string]string{"--raw": `{"status": {"url": "` + pod.URL + `", "conditions": [{"type": "Ready", "status": "True"}]}}`})

	statuses <- http.StatusOK
	if endpoint, err := k.WaitReady(ctx); err != nil || endpoint != (Endpoint{URL: pod.URL}) {
		t.Errorf("ready at %+v, error %v", endpoint, err)
	}
	statuses <- http.StatusUnauthorized
	_, err := k.WaitReady(ctx)
	if wantError(t, err, "set BORA_API_KEY"); ctx.Err() != nil {
		t.Error("it asked again with a key that was refused")
	}
	statuses <- http.StatusBadGateway
	_, err = k.WaitReady(ctx)
	wantError(t, err, "context canceled: KServe reports it ready, but it does not answer here")
}

func TestTheDefaultMemoryIsTheShippedServices(t *testing.T) {
	shipped, err := os.ReadFile("../../../../deploy/kserve/mistral-small-24b-a100.yaml")
	if err != nil || !strings.Contains(string(shipped), "memory: "+defaultMemory) {
		t.Errorf("the shipped service does not ask for %s (error %v)", defaultMemory, err)
	}
}
