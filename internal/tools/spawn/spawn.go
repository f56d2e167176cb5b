// Package spawn runs `bora serve` as a child process on free loopback ports.
// A Child is safe for concurrent use.
package spawn

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"time"

	"bora/internal/tools/client"
)

// stopGrace is how long a server may take to exit before it is killed.
const stopGrace = 10 * time.Second

// Addresses are where a server listens, as HOST:PORT.
type Addresses struct{ HTTP, GRPC string }

// FindAddresses reads a server's output up to the line that names its ports.
func FindAddresses(output io.Reader) (Addresses, bool) {
	for lines := bufio.NewScanner(output); lines.Scan(); {
		var a Addresses
		if _, err := fmt.Sscanf(lines.Text(), "listening: http=%s grpc=%s", &a.HTTP, &a.GRPC); err == nil {
			return a, true
		}
	}
	return Addresses{}, false
}

// Child is a server that ends no later than this process.
type Child struct {
	Addresses
	process *os.Process
	exited  chan struct{}
	exit    error // valid once exited is closed
}

// Start runs `executable serve flags` and waits until it is ready. Its log goes
// to log. The caller must call Stop.
func Start(ctx context.Context, executable string, flags []string, log io.Writer) (*Child, error) {
	output, input, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	command := exec.Command(executable, Arguments(flags)...)
	command.Stdout, command.Stderr = input, log
	child, err := launch(command)
	input.Close()
	if err != nil {
		output.Close()
		return nil, err
	}

	announced := make(chan Addresses, 1)
	go func() {
		defer output.Close()
		if addresses, found := FindAddresses(output); found {
			announced <- addresses
		}
		_, _ = io.Copy(io.Discard, output) // a full pipe would stall the server
	}()
	select {
	case child.Addresses = <-announced:
		err = client.WaitReady(ctx, child.GRPC, client.Options{APIKey: os.Getenv(client.APIKeyVariable)}, child.alive)
	case <-child.exited:
		err = child.alive()
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	if err != nil {
		child.Stop()
		return nil, err
	}
	return child, nil
}

// Run runs any command to its end, under the same promise: it does not outlive
// this process, nor ctx.
func Run(ctx context.Context, command *exec.Cmd) error {
	child, err := launch(command)
	if err != nil {
		return err
	}
	select {
	case <-child.exited:
		return child.exit
	case <-ctx.Done():
		child.Stop()
		return context.Cause(ctx)
	}
}

func launch(command *exec.Cmd) (*Child, error) {
	command.SysProcAttr = childAttributes()
	child := &Child{exited: make(chan struct{})}
	started := make(chan error)
	go func() {
		// Linux ties a child's death signal to the thread that started it.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := command.Start()
		started <- err
		if err == nil {
			child.exit = command.Wait()
			close(child.exited)
		}
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	child.process = command.Process
	return child, nil
}

func (c *Child) alive() error {
	select {
	case <-c.exited:
		return fmt.Errorf("the server ended before it was ready (%w)", cmp.Or(c.exit, errors.New("exit status 0")))
	default:
		return nil
	}
}

// Stop ends the server and waits for it. Calling it again does nothing.
func (c *Child) Stop() {
	// Signalling fails only if the process is gone, which is the aim.
	_ = c.process.Signal(syscall.SIGTERM)
	select {
	case <-c.exited:
	case <-time.After(stopGrace):
		_ = c.process.Kill()
		<-c.exited
	}
}
