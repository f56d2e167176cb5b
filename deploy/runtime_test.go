package deploy_test

import (
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/cenkalti/backoff/v5"

	"bora/internal/testkit/testmodel"
)

type probe struct {
	HTTPGet struct{ Path string } `yaml:"httpGet"`
}

type container struct {
	Args      []string
	Readiness probe `yaml:"readinessProbe"`
	Liveness  probe `yaml:"livenessProbe"`
}

// TestBinaryServesAsTheRuntimeStartsIt plays KServe's controller and the kubelet:
// it starts an installed binary, outside the checkout, with the manifests' arguments.
func TestBinaryServesAsTheRuntimeStartsIt(t *testing.T) {
	binary := os.Getenv("BORA_BINARY")
	if binary == "" {
		t.Skip("BORA_BINARY does not name an installed binary; .ci/checks/install.sh supplies one")
	}
	runtime := decode[servingRuntime[container]](t, runtimeFile).Spec.Containers[0]
	for _, path := range serviceFiles {
		service := decode[inferenceService](t, path)
		t.Run(service.Metadata.Name, func(t *testing.T) {
			address := freeAddress(t)
			arguments := slices.Concat(runtime.Args, service.Spec.Predictor.Model.Args)
			mounted, text := mountedConfig(t, path)
			standIn := filepath.Join(t.TempDir(), filepath.Base(mounted))
			if err := os.WriteFile(standIn, []byte(text), 0o600); err != nil {
				t.Fatal(err)
			}
			arguments[slices.Index(arguments, mounted)] = standIn
			server := startServer(t, binary, arguments, service.Metadata.Name, address)
			root := "http://" + address
			awaitOK(t, root+runtime.Liveness.HTTPGet.Path)
			awaitOK(t, root+runtime.Readiness.HTTPGet.Path)
			predict(t, root+"/v1/models/"+service.Metadata.Name+":predict")
			if err := server.Process.Signal(syscall.SIGTERM); err != nil {
				t.Fatal(err)
			}
			if err := server.Wait(); err != nil {
				t.Errorf("after SIGTERM: %v", err)
			}
		})
	}
}

func freeAddress(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	return listener.Addr().String()
}

func startServer(t *testing.T, binary string, arguments []string, name, address string) *exec.Cmd {
	home := t.TempDir()
	if err := os.CopyFS(home+"/model", os.DirFS(testmodel.Dir())); err != nil {
		t.Fatal(err)
	}
	for from, to := range map[string]string{"/mnt/models": "model", "{{.Name}}": name, "0.0.0.0:8080": address} {
		index := slices.Index(arguments, from)
		if index < 0 {
			t.Fatalf("the runtime does not pass %s", from)
		}
		arguments[index] = to
	}
	server := exec.CommandContext(t.Context(), binary, append(arguments, "--grpc", "127.0.0.1:0")...)
	server.Dir, server.Env, server.Stderr = home, []string{"HOME=" + home}, t.Output()
	if err := server.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = server.Wait() })
	return server
}

func awaitOK(t *testing.T, url string) {
	_, err := backoff.Retry(t.Context(), func() (none struct{}, _ error) {
		response, err := http.Get(url)
		if err != nil {
			return none, err
		}
		if response.Body.Close(); response.StatusCode != http.StatusOK {
			return none, errors.New(response.Status)
		}
		return none, nil
	}, backoff.WithBackOff(backoff.NewConstantBackOff(50*time.Millisecond)), backoff.WithMaxElapsedTime(time.Minute))
	if err != nil {
		t.Fatalf("%s never answered 200: %v", url, err)
	}
}

func predict(t *testing.T, url string) {
	const body = `{"instances": ["It was a"], "parameters": {"best_of": 8, "max_tokens": 8, "seed": 1}}`
	response, err := http.Post(url, "application/json", strings.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	var reply struct{ Predictions []string }
	if err := json.NewDecoder(response.Body).Decode(&reply); err != nil || len(reply.Predictions) != 1 || reply.Predictions[0] == "" {
		t.Fatalf("%s: got %s with %+v (%v), want one prediction", url, response.Status, reply, err)
	}
}
