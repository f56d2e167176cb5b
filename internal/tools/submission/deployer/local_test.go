package deployer

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"bora/internal/tools/submission/records"
	"bora/internal/tools/submission/spec"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got error %v, want one with %q", err, text)
	}
}

func wantExists(t *testing.T, d Deployer, want bool) {
	t.Helper()
	if got, err := d.Exists(t.Context()); got != want || err != nil {
		t.Errorf("Exists gives %v, error %v; want %v", got, err, want)
	}
}

// newLocal has a shell script stand in for bora.
func newLocal(t *testing.T, script string) (d Deployer, folder string) {
	folder = t.TempDir()
	executable := filepath.Join(folder, "a bora's $name")
	check(t, os.WriteFile(executable, []byte("#!/bin/sh\n"+script), 0o700))
	d, err := New(records.Deployment{Kind: spec.Local}, "id", folder, executable)
	check(t, err)
	check(t, d.Template(t.Context(), &spec.Spec{Deployment: spec.Deployment{Args: []string{"$(not run); 'x'"}}}, "model"))
	return d, folder
}

func TestLocalIsFoundAgainAndRemoved(t *testing.T) {
	d, folder := newLocal(t, "exec sleep 60")
	check(t, d.Remove(t.Context()))
	check(t, d.Deploy(t.Context()))
	check(t, d.Deploy(t.Context())) // a second server would wait for the first one's lock

	later, err := New(records.Deployment{Kind: spec.Local}, "id", folder, "")
	check(t, err)
	wantExists(t, later, true)
	check(t, later.Remove(t.Context()))
	wantExists(t, d, false)
	check(t, later.Remove(t.Context()))
}

func TestAReusedProcessIDIsLeftAlone(t *testing.T) {
	d, folder := newLocal(t, "")
	bystander := exec.Command("sleep", "60")
	check(t, bystander.Start())
	check(t, os.WriteFile(filepath.Join(folder, pidFile), fmt.Appendln(nil, bystander.Process.Pid), 0o600))
	wantExists(t, d, false)
	check(t, d.Remove(t.Context()))

	// It must die of this signal, and not of an earlier one.
	check(t, bystander.Process.Signal(syscall.SIGUSR1))
	_ = bystander.Wait()
	if signal := bystander.ProcessState.Sys().(syscall.WaitStatus).Signal(); signal != syscall.SIGUSR1 {
		t.Errorf("the bystander died of %v", signal)
	}
}

func TestAServerThatEndsNamesItsCause(t *testing.T) {
	d, _ := newLocal(t, `for last; do :; done; echo loading; echo "bora: cannot use $last" >&2`)
	check(t, d.Deploy(t.Context()))
	_, err := d.WaitReady(t.Context())
	wantError(t, err, "the server ended: cannot use $(not run); 'x' (from ")
}

func TestStoredFlagsStartTheServerThatTheyDid(t *testing.T) {
	for _, c := range []struct{ rewardModel, stored, want string }{
		{"", "--device=auto --name=a --pprof --name b --device cpu --pprof", "CONFIG --name=a --name b --device=cpu --pprof=true"},
		{"", "--reward-model=b", "CONFIG --reward-model=b"},
		{"default", "", "--reward-model=logprob CONFIG"},
		{"default", "--reward_model b", "CONFIG --reward_model b"},
		{"a", "--reward-model b", "CONFIG"},
	} {
		path := filepath.Join(t.TempDir(), ConfigFile)
		check(t, WriteJSON(path, map[string]string{"reward_model": c.rewardModel}))
		got := strings.Join(migrateFlags(append([]string{"--config=" + path}, strings.Fields(c.stored)...)), " ")
		if got = strings.Replace(got, "--config="+path, "CONFIG", 1); got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}
