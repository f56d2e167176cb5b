package fleet

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"

	"bora/internal/testkit/testmodel"
	"bora/internal/testkit/testmodel/randomlora"
)

const (
	// shared is where testdata/volume.yaml keeps the volume.
	shared = "/var/lib/bora-shared"
	// patience bounds each wait. It is long, for a saturated machine.
	patience = 3 * time.Minute
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// await repeats a check until it returns nil.
func await(t *testing.T, check func() error) {
	t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(200 * time.Millisecond) {
		if err := check(); err == nil || time.Now().After(deadline) {
			must(t, err)
			return
		}
	}
}

// unless returns an error that says why the condition does not hold.
func unless(condition bool, format string, args ...any) error {
	if condition {
		return nil
	}
	return fmt.Errorf(format, args...)
}

// operator follows the guide in a copy of deploy/kubernetes.
type operator struct {
	folder, home string
	// blocks are the guide's commands that have not been run, by heading.
	blocks map[string][]string
}

func newOperator(t *testing.T) *operator {
	o := &operator{folder: t.TempDir(), home: t.TempDir(), blocks: map[string][]string{}}
	must(t, os.CopyFS(o.folder, os.DirFS("../../../deploy/kubernetes")))
	must(t, os.CopyFS(filepath.Join(o.folder, "testdata"), os.DirFS("testdata")))
	must(t, os.Mkdir(filepath.Join(o.home, "adapter"), 0o755))
	must(t, randomlora.WriteTiny(filepath.Join(o.home, "adapter"), 8, 1))
	writeTune(t, filepath.Join(o.home, "tune"))
	guide, err := os.ReadFile("../../../docs/kubernetes.md")
	must(t, err)
	var heading string
	for _, match := range regexp.MustCompile("(?ms)^#+ ([^\n]+)|^```sh\n(.*?)^```").FindAllStringSubmatch(string(guide), -1) {
		if match[1] != "" {
			heading = match[1]
		} else {
			o.blocks[heading] = append(o.blocks[heading], match[2])
		}
	}
	return o
}

// writeTune writes the tiny model with other weights: the last ones, which are bfloat16, change their sign.
func writeTune(t *testing.T, folder string) {
	must(t, os.CopyFS(folder, os.DirFS(testmodel.Dir())))
	path := filepath.Join(folder, "model.safetensors")
	weights, err := os.ReadFile(path)
	must(t, err)
	for i := len(weights) - 1; i > len(weights)-1<<16; i -= 2 {
		weights[i] ^= 0x80
	}
	must(t, os.WriteFile(path, weights, 0o644))
}

// follow runs the next block of commands under one of the guide's headings.
func (o *operator) follow(t *testing.T, heading string) string {
	t.Helper()
	return o.run(t, o.take(t, heading))
}

func (o *operator) take(t *testing.T, heading string) string {
	t.Helper()
	blocks := o.blocks[heading]
	must(t, unless(len(blocks) > 0, "the guide has no more commands under %q", heading))
	if o.blocks[heading] = blocks[1:]; len(blocks) == 1 {
		delete(o.blocks, heading)
	}
	return blocks[0]
}

func (o *operator) run(t *testing.T, script string) string {
	t.Helper()
	var problems bytes.Buffer
	command := exec.Command("timeout", fmt.Sprint(patience.Seconds()), "bash", "-euc", script)
	command.Dir, command.Stderr = o.folder, &problems
	command.Env = append(os.Environ(), "HOME="+o.home, "SHARED="+shared, "MODEL="+testmodel.Dir(), "TUNE="+o.home+"/tune",
		"REWARD="+testmodel.Fixture("mistral-classifier"), "ADAPTER="+o.home+"/adapter")
	output, err := command.Output()
	if err != nil {
		t.Fatalf("%s\n%v:\n%s%s", script, err, output, &problems)
	}
	return string(output)
}

// keys are those in the operator's file.
func (o *operator) keys(t *testing.T) (keys []string) {
	var entries []struct{ Key string }
	must(t, yaml.Unmarshal([]byte(o.run(t, "cat ~/bora-keys.yaml")), &entries))
	for _, entry := range entries {
		keys = append(keys, entry.Key)
	}
	return keys
}

// service returns a Service's HOST:PORT.
func (o *operator) service(t *testing.T, name string) string {
	return o.run(t, "kubectl -n bora get service "+name+" -o jsonpath='{.spec.clusterIP}:{.spec.ports[0].port}'")
}

type pod struct {
	Metadata struct{ Name, DeletionTimestamp string }
	Status   struct {
		PodIP             string
		ContainerStatuses []struct {
			ContainerID  string
			Ready        bool
			RestartCount int
		}
	}
}

func (p pod) ending() bool { return p.Metadata.DeletionTimestamp != "" }

func (p pod) address() string { return p.Status.PodIP + ":8080" }

// settled waits until a selector finds that many pods, all of them ready and none ending.
func (o *operator) settled(t *testing.T, selector string, count int) []pod {
	t.Helper()
	return o.awaitPods(t, selector, count, func(pod) bool { return false })
}

// ready is the same, but leaves out the pods that are ending.
func (o *operator) ready(t *testing.T, selector string, count int) []pod {
	t.Helper()
	return o.awaitPods(t, selector, count, pod.ending)
}

func (o *operator) awaitPods(t *testing.T, selector string, count int, leaveOut func(pod) bool) (pods []pod) {
	t.Helper()
	await(t, func() error {
		var list struct{ Items []pod }
		must(t, json.Unmarshal([]byte(o.run(t, "kubectl -n bora get pods -o json -l "+selector)), &list))
		pods = slices.DeleteFunc(list.Items, leaveOut)
		for _, p := range pods {
			if statuses := p.Status.ContainerStatuses; p.ending() || len(statuses) == 0 || !statuses[0].Ready {
				return fmt.Errorf("%s is not ready, or is ending", p.Metadata.Name)
			}
		}
		return unless(len(pods) == count, "%s finds %d pods, not %d", selector, len(pods), count)
	})
	return pods
}

// proxied waits until both processes of each proxy send to that many replicas.
func (o *operator) proxied(t *testing.T, replicas int) {
	t.Helper()
	for _, proxy := range o.settled(t, "app=bora-proxy", 2) {
		for _, port := range []string{":8404", ":8405"} {
			await(t, func() error {
				active := metric(t, proxy.Status.PodIP+port, `haproxy_backend_active_servers{proxy="replicas"}`)
				return unless(int(active) == replicas, "%s%s has %v replicas, not %d", proxy.Metadata.Name, port, active, replicas)
			})
		}
	}
}

var scraper = http.Client{Transport: &http.Transport{DisableKeepAlives: true}}

// series returns the values of the series that begin with the prefix.
func series(t *testing.T, address, prefix string) (values []float64) {
	t.Helper()
	// HAProxy would list its 128 slots too. Bora ignores the query.
	response, err := scraper.Get("http://" + address + "/metrics?scope=backend")
	must(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	must(t, err)
	for line := range strings.Lines(string(text)) {
		if fields := strings.Fields(line); strings.HasPrefix(line, prefix) {
			value, err := strconv.ParseFloat(fields[len(fields)-1], 64)
			must(t, err)
			values = append(values, value)
		}
	}
	return values
}

// metric sums those series.
func metric(t *testing.T, address, prefix string) (sum float64) {
	t.Helper()
	for _, value := range series(t, address, prefix) {
		sum += value
	}
	return sum
}
