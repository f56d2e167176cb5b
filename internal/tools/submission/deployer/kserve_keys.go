package deployer

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"bora/internal/tools/client"
	"bora/internal/tools/spawn"
	"bora/internal/tools/submission/spec"
)

// serverKeyEntry is where a Secret has the server's own key.
const serverKeyEntry = "api-key"

func secretName(s *spec.Spec) string { return cmp.Or(s.Deployment.Secret, shippedName) }

// A runtime of the user's own gives the server its key in its own way.
func usesShippedRuntime(s *spec.Spec) bool {
	return cmp.Or(s.Deployment.Runtime, shippedName) == shippedName
}

// neededEntries gives the Secret's entry for each variable that the server cannot start without.
func neededEntries(s *spec.Spec) map[string]string {
	entries := map[string]string{}
	for _, scorer := range s.Scorers {
		if name := scorer.APIKeyEnv; name != "" && name != client.APIKeyVariable {
			entries[name] = name
		}
	}
	flag, _ := spawn.CutFlag(s.Deployment.Args, "--no-auth")
	if open, _ := strconv.ParseBool(flag); !open && usesShippedRuntime(s) {
		entries[client.APIKeyVariable] = serverKeyEntry
	}
	return entries
}

// keyVariables are the container's env. KServe merges each into the runtime's of the same name,
// so each says whether it is optional.
func keyVariables(s *spec.Spec) []object {
	env, needed := []object{}, neededEntries(s)
	add := func(name, entry string, optional bool) {
		env = append(env, object{"name": name, "valueFrom": object{"secretKeyRef": object{"name": secretName(s), "key": entry, "optional": optional}}})
	}
	for _, name := range slices.Sorted(maps.Keys(needed)) {
		add(name, needed[name], false)
	}
	if needed[client.APIKeyVariable] == "" && usesShippedRuntime(s) {
		add(client.APIKeyVariable, serverKeyEntry, true)
	}
	return env
}

// checkKeys finds out whether the pod will get its keys, and whether it will take ours.
func (k *kserve) checkKeys(ctx context.Context, s *spec.Spec) error {
	needed, name := neededEntries(s), secretName(s)
	if len(needed) == 0 {
		return nil
	}
	described := fmt.Sprintf("the Secret %q in the namespace %q", name, k.place.Namespace)
	var secret struct{ Data map[string][]byte }
	err := kubectlJSON(ctx, k.place, nil, &secret, "get", "secret/"+name)
	entry := func(name string) string { return strings.TrimSpace(string(secret.Data[name])) }
	switch {
	case refusedAs(err, "NotFound"):
		command := fmt.Sprintf("kubectl --namespace %s create secret generic %s", k.place.Namespace, name)
		for _, variable := range slices.Sorted(maps.Keys(needed)) {
			command += fmt.Sprintf(` --from-literal %s="$%s"`, needed[variable], variable)
		}
		return fmt.Errorf("%s must hold the service's keys, and does not exist: make it with `%s`", described, command)
	case refusedAs(err, "Forbidden"):
		// Not everyone who deploys may read Secrets. The pod will tell what it lacks.
	case err != nil:
		return err
	default:
		for _, name := range slices.Sorted(maps.Values(needed)) {
			if entry(name) == "" {
				return fmt.Errorf("%s has no %s, or an empty one", described, name)
			}
		}
	}
	ours, theirs := strings.TrimSpace(os.Getenv(client.APIKeyVariable)), entry(serverKeyEntry)
	hasOtherKeys := spawn.CountFlag(s.Deployment.Args, "--api-keys") > 0
	if needed[client.APIKeyVariable] != "" && (ours == "" || theirs != "" && theirs != ours && !hasOtherKeys) {
		return fmt.Errorf("the service would refuse this machine's requests: set %s to the %s of %s", client.APIKeyVariable, serverKeyEntry, described)
	}
	return nil
}
