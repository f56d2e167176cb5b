package main

import (
	"os"
	"os/exec"
	"strings"
	"testing"
)

const actAsBora = "BORA_TEST_ACT_AS_BORA"

// TestMain has the test binary be bora in any process that a test starts, so
// that tests run real commands without building one.
func TestMain(m *testing.M) {
	if os.Getenv(actAsBora) != "" {
		main()
		return
	}
	m.Run()
}

func boraCommand(args ...string) *exec.Cmd {
	command := exec.Command(os.Args[0], args...)
	command.Env = append(os.Environ(), actAsBora+"=1")
	return command
}

// runBora returns the standard output of a command that must succeed.
func runBora(t *testing.T, args ...string) string {
	t.Helper()
	var log strings.Builder
	command := boraCommand(args...)
	command.Stderr = &log
	output, err := command.Output()
	if err != nil {
		t.Fatalf("bora %s: %v\n%s%s", strings.Join(args, " "), err, output, log.String())
	}
	return string(output)
}

// wantBoraToFail runs a command that must fail and say why.
func wantBoraToFail(t *testing.T, reason string, args ...string) {
	t.Helper()
	if output, err := boraCommand(args...).CombinedOutput(); err == nil || !strings.Contains(string(output), reason) {
		t.Errorf("bora %s: got %v, want a failure with %q\n%s", strings.Join(args, " "), err, reason, output)
	}
}
