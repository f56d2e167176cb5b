package deployer

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"bora/internal/tools/spawn"
	"bora/internal/tools/submission/records"
	"bora/internal/tools/submission/spec"
)

// kubectl knows every way in which a kubeconfig can authenticate.
func kubectl(ctx context.Context, place records.Deployment, input []byte, args ...string) ([]byte, error) {
	command := exec.Command("kubectl",
		append([]string{"--context=" + place.Context, "--namespace=" + place.Namespace, "--request-timeout=60s"}, args...)...)
	command.Env = append(os.Environ(), "KUBECONFIG="+place.Kubeconfig)
	var output, complaint bytes.Buffer
	command.Stdin, command.Stdout, command.Stderr = bytes.NewReader(input), &output, &complaint
	if err := spawn.Run(ctx, command); err != nil {
		return nil, fmt.Errorf("kubectl %s: %w: %s", args[0], err, bytes.TrimSpace(complaint.Bytes()))
	}
	return output.Bytes(), nil
}

// kubectlJSON decodes the object that kubectl prints.
func kubectlJSON(ctx context.Context, place records.Deployment, input []byte, result any, args ...string) error {
	output, err := kubectl(ctx, place, input, append(args, "--output=json")...)
	if err != nil {
		return err
	}
	return json.Unmarshal(output, result)
}

// refusedAs reports whether the API server gave kubectl this reason, such as NotFound.
func refusedAs(err error, reason string) bool {
	return err != nil && strings.Contains(err.Error(), "Error from server ("+reason+")")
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
	var config struct {
		Contexts []struct {
			Name    string
			Context struct{ Namespace string }
		}
	}
	if err := kubectlJSON(ctx, place, nil, &config, "config", "view", "--minify"); err != nil {
		return place, err
	}
	if len(config.Contexts) != 1 {
		return place, errors.New("the kubeconfig has no current context")
	}
	place.Context = config.Contexts[0].Name
	place.Namespace = cmp.Or(place.Namespace, config.Contexts[0].Context.Namespace, "default")
	return place, nil
}
