// Package fleet runs deploy/kubernetes on the node of scripts/cluster, by the commands in docs/kubernetes.md.
package fleet

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	reflection "google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"
)

const stable = "app=bora,track=stable"

// fleet is what each step leaves for the next.
type fleet struct {
	*operator
	key, proxy, direct string
}

func TestFleet(t *testing.T) {
	if os.Getenv("NODE_ADDRESS") == "" {
		t.Skip("this test needs a Kubernetes node: `.ci/run cluster` supplies one")
	}
	f := &fleet{operator: newOperator(t)}
	for _, step := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"start", f.start},
		{"routing", f.routing},
		{"crowd", f.crowd},
		{"live_chats", f.liveChats},
		{"adapter", f.addAdapter},
		{"key_rotation", f.rotateKey},
		{"killed_replica", f.killReplica},
		{"rollouts", f.rollOutAndBack},
		{"full_replica", f.fillReplica},
	} {
		if !t.Run(step.name, step.run) {
			state, _ := exec.Command("bash", "-c", `kubectl -n bora get pods -o wide; kubectl -n bora get events | tail -n 20
				kubectl -n bora logs -l app --all-containers --prefix --tail 8`).CombinedOutput()
			t.Fatalf("%s", state)
		}
	}
	must(t, unless(len(f.blocks) == 0, "these commands of the guide were not run: %q", f.blocks))
}

// caller keeps no idle connection, which an ending pod would wait for.
func (f *fleet) caller(t *testing.T, address string) *caller {
	return newCaller(t, address, f.key, &http.Transport{DisableKeepAlives: true})
}

func short(conversation string) request {
	return request{id: "short", conversation: conversation, model: "chat", candidates: 1, tokens: 1}
}

// endless outlasts any step. A replica can run only one at a time.
var endless = request{id: "endless", model: "chat", candidates: 128, tokens: 2000}

func (f *fleet) start(t *testing.T) {
	f.run(t, "mkdir -p $SHARED && kubectl apply -f testdata/volume.yaml")
	f.follow(t, "Start")
	// A pod that breaks the namespace's standard is only a warning on its Deployment.
	f.run(t, `for folder in stable canary; do kubectl apply -k $folder --dry-run=server --validate=strict --warnings-as-errors; done
		sed -i 's|\.\./gpu|../testdata/cpu|' stable/kustomization.yaml`)
	f.follow(t, "Start")
	f.key, f.proxy, f.direct = f.keys(t)[0], f.service(t, "bora"), f.service(t, "bora-direct")
	replica := f.settled(t, stable, 3)[0]
	f.proxied(t, 3)
	for _, address := range []string{f.proxy, f.direct} {
		await(t, func() error { _, err := f.caller(t, address).chat(t.Context(), short("")); return err })
		_, err := newCaller(t, address, "", &http.Transport{}).predict(t.Context(), short(""))
		must(t, unless(status.Code(err) == codes.Unauthenticated, "a call without a key: %v", err))
	}

	state := f.run(t, "kubectl -n bora exec "+replica.Metadata.Name+" -- cat /proc/1/status /proc/1/mounts")
	for _, want := range []string{"Uid:\t10001\t", "CapEff:\t0000000000000000", " / overlay ro,"} {
		must(t, unless(strings.Contains(state, want), "the server lacks %q in:\n%s", want, state))
	}
	gauges := strings.Fields(f.run(t, "kubectl -n bora get hpa bora -o jsonpath='{.spec.metrics[*].pods.metric.name}'"))
	must(t, unless(len(gauges) > 0, "the autoscaler reads no gauge"))
	for _, gauge := range gauges {
		must(t, unless(len(series(t, replica.address(), gauge+"{")) == 1, "the autoscaler reads %s, which is not one series", gauge))
	}
}

// reached counts the replicas that answer some of the calls.
func (f *fleet) reached(t *testing.T, replicas []pod, calls func()) (count int) {
	answered := func(p pod) float64 { return metric(t, p.address(), "bora_prompt_tokens_total") }
	var before []float64
	for _, p := range replicas {
		before = append(before, answered(p))
	}
	calls()
	for i, p := range replicas {
		if answered(p) > before[i] {
			count++
		}
	}
	return count
}

func (f *fleet) routing(t *testing.T) {
	replicas, proxies := f.settled(t, stable, 3), f.settled(t, "app=bora-proxy", 2)
	for _, conversation := range []string{"a", "user 7, chat 12", strings.Repeat("long", 100)} {
		got := f.reached(t, replicas, func() {
			for _, proxy := range proxies {
				c := f.caller(t, proxy.address())
				for _, kind := range kinds {
					r := short(conversation)
					r.padding = kind.padding
					_, err := kind.call(c, t.Context(), r)
					must(t, err)
					// The proxy counts a request until just after its reply, and would send the next elsewhere.
					f.awaitIdle(t, proxy)
				}
			}
		})
		must(t, unless(got == 1, "the conversation %q reached %d replicas", conversation, got))
	}
	got := f.reached(t, replicas, func() {
		c := f.caller(t, f.proxy)
		for range 60 {
			_, err := c.chat(t.Context(), short(""))
			must(t, err)
		}
	})
	must(t, unless(got == 3, "requests of no conversation reached only %d replicas", got))

	// Neither of these streams ever ends, so a proxy that buffered them would hang.
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	connection := f.caller(t, f.proxy).grpc
	health, err := grpc_health_v1.NewHealthClient(connection).Watch(ctx, &grpc_health_v1.HealthCheckRequest{})
	must(t, err)
	_, err = health.Recv()
	must(t, err)
	dialogue, err := reflection.NewServerReflectionClient(connection).ServerReflectionInfo(ctx)
	must(t, err)
	must(t, dialogue.Send(&reflection.ServerReflectionRequest{MessageRequest: &reflection.ServerReflectionRequest_ListServices{}}))
	_, err = dialogue.Recv()
	must(t, err)

}

// crowd sends one conversation more requests than its replica may take, and then hangs up.
func (f *fleet) crowd(t *testing.T) {
	replicas, proxy := f.settled(t, stable, 3), f.settled(t, "app=bora-proxy", 2)[0]
	sum := func(prefix string) (total float64) {
		for _, p := range replicas {
			total += metric(t, p.address(), prefix)
		}
		return total
	}
	const calls, cancelled = 4, `bora_errors_total{code="Canceled"}`
	for _, padding := range []int{0, 200_000} {
		c, r, before := f.caller(t, proxy.address()), endless, sum(cancelled)
		r.conversation, r.padding = "a", padding
		ctx, hangUp := context.WithCancel(t.Context())
		for sent := range calls {
			go func() { _, _ = c.chat(ctx, r) }()
			await(t, func() error {
				return unless(int(sum(running)+sum(waiting)) > sent, "request %d is on no replica", sent)
			})
		}
		for _, p := range replicas {
			must(t, unless(metric(t, p.address(), running)+metric(t, p.address(), waiting) < calls, "one replica took them all"))
		}
		hangUp()
		await(t, func() error {
			return unless(sum(cancelled) == before+calls && sum(running)+sum(waiting) == 0, "a hang-up did not reach the replicas")
		})
	}
}

func (f *fleet) awaitIdle(t *testing.T, proxy pod) {
	await(t, func() error {
		const sessions = `haproxy_backend_current_sessions{proxy="replicas"}`
		return unless(metric(t, proxy.Status.PodIP+":8404", sessions)+metric(t, proxy.Status.PodIP+":8405", sessions) == 0, "the proxy stays busy")
	})
}

const running, waiting = "vllm:num_requests_running", "vllm:num_requests_waiting"

// awaitBusy returns the first of the replicas to run a request.
func awaitBusy(t *testing.T, replicas []pod) pod {
	var busy int
	await(t, func() error {
		busy = slices.IndexFunc(replicas, func(p pod) bool { return metric(t, p.address(), running) > 0 })
		return unless(busy >= 0, "no replica runs a request")
	})
	return replicas[busy]
}

func (f *fleet) liveChats(t *testing.T) {
	var summary struct {
		Latencies []struct {
			Requests int
			Cached   float64 `json:"cache_hit_rate"`
		}
	}
	reached := f.reached(t, f.settled(t, stable, 3), func() {
		must(t, json.Unmarshal([]byte(f.run(t, "BORA_API_KEY="+f.key+" bora profile --addr "+f.proxy+
			" --batches 60 --auto-batch 0 --turns 5 --think 2 --input-tokens 1216 --turn-tokens 48 --output-tokens 16 --best-of-n 2"+
			" --summary ~/summary.json >&2 && cat ~/summary.json")), &summary))
	})
	got := summary.Latencies[0]
	t.Logf("%d turns on %d replicas found %.1f%% of their prompt tokens cached", got.Requests, reached, 100*got.Cached)
	must(t, unless(got.Cached >= 0.7 && reached == 3, "want at least 70%% on 3"))
}

func (f *fleet) addAdapter(t *testing.T) {
	f.follow(t, "Add an adapter")
	f.checkAdapter(t)
}

func (f *fleet) checkAdapter(t *testing.T) {
	for _, replica := range f.settled(t, stable, 3) {
		c, r := f.caller(t, replica.address()), short("")
		base, err := c.chat(t.Context(), r)
		must(t, err)
		r.model = "pirate"
		adapted, err := c.chat(t.Context(), r)
		must(t, err)
		must(t, unless(adapted.fingerprint != base.fingerprint, "the base answered for the adapter"))
	}
}

func (f *fleet) rotateKey(t *testing.T) {
	replicas := f.settled(t, stable, 3)
	awaitCode := func(key string, want codes.Code) {
		for _, replica := range replicas {
			c := newCaller(t, replica.address(), key, &http.Transport{})
			await(t, func() error {
				_, err := c.predict(t.Context(), short(""))
				return unless(status.Code(err) == want, "got %v, want %v", err, want)
			})
		}
	}
	load := startLoad(t, f.key, map[string]string{"bora": f.proxy})
	f.follow(t, "Rotate a key")
	old := f.key
	f.key = f.keys(t)[1]
	awaitCode(f.key, codes.OK)
	load.stopWithoutFailures(t)
	f.follow(t, "Rotate a key")
	awaitCode(old, codes.Unauthenticated)
	awaitCode(f.key, codes.OK)
	for i, now := range f.settled(t, stable, 3) {
		must(t, unless(now.Status.ContainerStatuses[0] == replicas[i].Status.ContainerStatuses[0], "%s was restarted", now.Metadata.Name))
	}
}

func (f *fleet) killReplica(t *testing.T) {
	replicas := f.settled(t, stable, 3)
	held := make(chan error, 1)
	go func() {
		_, err := f.caller(t, f.proxy).predictStream(t.Context(), endless)
		held <- err
	}()
	victim := awaitBusy(t, replicas)
	load := startLoad(t, f.key, map[string]string{"bora": f.proxy})
	container := strings.TrimPrefix(victim.Status.ContainerStatuses[0].ContainerID, "containerd://")
	f.run(t, "ctr task kill --signal KILL "+container)
	must(t, unless(<-held != nil, "the killed replica's stream ended well"))
	dead := time.Now()
	await(t, func() error {
		restarted := slices.ContainsFunc(f.settled(t, stable, 3), func(p pod) bool { return p.Status.ContainerStatuses[0].RestartCount > 0 })
		return unless(restarted, "the replica was not restarted")
	})
	f.proxied(t, 3)

	failures := load.stop(t)
	// A replica logs each request that it held, however that ended. The victim's log began anew.
	survivors := f.run(t, "kubectl -n bora logs -l app=bora --tail -1")
	must(t, unless(strings.Contains(survivors, "id="+t.Name()), "the logs have none of the load's requests"))
	for _, failed := range failures {
		if !failed.begun || failed.sent.After(dead) || strings.Contains(survivors, "id="+failed.id+" ") {
			t.Errorf("%s was no stream that the killed replica had begun: %v", failed.id, failed.err)
		}
	}
	f.checkAdapter(t)
}

// release is what all the pods serve.
func (f *fleet) release(t *testing.T, pods []pod) (common reply) {
	t.Helper()
	for i, p := range pods {
		c := f.caller(t, p.address())
		got, err := c.predict(t.Context(), request{id: "release", model: "chat", candidates: 2, tokens: 4})
		must(t, err)
		// A lone candidate's text depends on the weights, and not on the reward model.
		lone, err := c.predict(t.Context(), request{id: "release", model: "chat", candidates: 1, tokens: 16})
		must(t, err)
		got.text = lone.text
		must(t, unless(i == 0 || got == common, "replicas differ: %+v and %+v", common, got))
		common = got
	}
	return common
}

func (f *fleet) rollOutAndBack(t *testing.T) {
	before := f.release(t, f.settled(t, stable, 3))
	load := startLoad(t, f.key, map[string]string{"bora": f.proxy, "bora-direct": f.direct})

	tryCanary, explain := f.take(t, "Try it on a canary"), f.take(t, "Try it on a canary")
	f.run(t, "echo MODEL=/mnt/shared/models/misspelt >canary/model.env && kubectl apply -k canary")
	await(t, func() error {
		message := f.run(t, explain)
		return unless(strings.Contains(message, "misspelt"), "a canary that cannot load says %q", message)
	})
	f.run(t, tryCanary)
	after := f.release(t, f.ready(t, "track=canary", 1))
	must(t, unless(after.fingerprint != before.fingerprint && after.rankedBy != before.rankedBy && after.text != before.text,
		"the canary serves %+v, and the fleet %+v", after, before))
	c, turn := f.caller(t, f.proxy), 0
	await(t, func() error {
		turn++
		got, err := c.predict(t.Context(), short(fmt.Sprint(turn)))
		must(t, err)
		return unless(got.fingerprint == after.fingerprint, "no chat reaches the canary")
	})

	f.follow(t, "Give it to every replica")
	f.follow(t, "Remove the canary")
	got := f.release(t, f.ready(t, "app=bora", 3))
	must(t, unless(got == after, "after the rollout the fleet serves %+v, not %+v", got, after))

	// The old pods, of both kinds, all end under the load.
	f.run(t, "kubectl -n bora rollout restart deployment/bora-proxy")
	f.follow(t, "Go back")
	got = f.release(t, f.settled(t, "app=bora", 3))
	must(t, unless(got == before, "after going back the fleet serves %+v, not %+v", got, before))
	f.run(t, "kubectl -n bora rollout status deployment/bora-proxy")
	f.proxied(t, 3)
	load.stopWithoutFailures(t)
	f.checkAdapter(t)
}

// fillReplica makes a canary refuse everything while it stays ready.
func (f *fleet) fillReplica(t *testing.T) {
	f.run(t, `kubectl kustomize canary | sed 's/^\( *\)- --adapter-autoload$/&\n\1- --max-queue=1/' | kubectl apply -f -`)
	full := f.settled(t, "track=canary", 1)[0].address()
	var others sync.WaitGroup
	t.Cleanup(others.Wait)
	for range 2 {
		c := f.caller(t, full)
		others.Go(func() {
			for ; t.Context().Err() == nil; time.Sleep(100 * time.Millisecond) {
				_, _ = c.chatStream(t.Context(), endless)
			}
		})
	}
	await(t, func() error {
		return unless(metric(t, full, running) == 1 && metric(t, full, waiting) == 1, "the queue is not full")
	})
	f.proxied(t, 4)

	const largest = 4<<20 - 1024
	c := f.caller(t, f.proxy)
	refusals := func() float64 { return metric(t, full, `bora_errors_total{code="ResourceExhausted"}`) }
	all := append(slices.Clone(kinds),
		kind{name: "longest-short-body", call: (*caller).chat, padding: 59_000},
		kind{name: "largest-body", call: (*caller).chat, padding: largest},
		kind{name: "long-grpc", call: (*caller).predict, padding: 200_000},
		kind{name: "largest-grpc", call: (*caller).predict, padding: largest},
	)
	for _, kind := range all {
		r := short("")
		r.padding = kind.padding
		for before, deadline := refusals(), time.Now().Add(patience); refusals() == before; {
			_, err := kind.call(c, t.Context(), r)
			must(t, unless(err == nil, "%s: %v", kind.name, err))
			must(t, unless(time.Now().Before(deadline), "%s is never refused", kind.name))
		}
	}

	f.run(t, "kubectl -n bora delete deployment bora")
	f.proxied(t, 1)
	for _, kind := range all {
		r := short("a")
		r.padding = kind.padding
		_, err := kind.call(c, t.Context(), r)
		refusal, _ := errors.AsType[statusError](err)
		plain := refusal.status == http.StatusTooManyRequests || status.Code(err) == codes.ResourceExhausted
		must(t, unless(plain && strings.Contains(err.Error(), "queue"), "%s, with every replica full: %v", kind.name, err))
	}
	f.run(t, "kubectl delete namespace bora --wait=false")
}
