package deployer

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/gofrs/flock"
	"golang.org/x/sys/unix"

	"bora/internal/textfile"
	"bora/internal/tools/client"
	"bora/internal/tools/spawn"
	"bora/internal/tools/submission/records"
	"bora/internal/tools/submission/spec"
)

const (
	flagsFile = "serve-flags.json"
	logFile   = "serve.log"
	// formerLogFile says why the server before this one ended.
	formerLogFile = "serve.previous.log"
	// pidFile is locked for exactly as long as the server lives, because the
	// server inherits the open file. So the id in it is trusted only while it is
	// locked: one that was reused, or is left from before a reboot, never is.
	pidFile = "serve.pid"

	// stopGrace outlasts the time that the server gives its running requests.
	stopGrace = 40 * time.Second
	reapGrace = 3 * time.Second
)

// local is a `bora serve` in a session of its own.
type local struct {
	id, folder, executable string
	// before has the addresses of the server that this one follows, if any.
	before records.Deployment
}

func (l *local) path(name string) string { return filepath.Join(l.folder, name) }

func (l *local) Template(_ context.Context, s *spec.Spec, storedModel string) error {
	flags := []string{"--model=" + storedModel, "--name=" + l.id, "--config=" + l.path(ConfigFile)}
	if root := s.Deployment.AdapterRoot; root != "" {
		if err := os.MkdirAll(root, 0o777); err != nil {
			return err
		}
		flags = append(flags, "--adapter-root="+root)
	}
	flags = spawn.WithDefaults(append(flags, s.Deployment.Args...), "--device="+cmp.Or(s.Device, "auto"))
	return errors.Join(WriteJSON(l.path(ConfigFile), s.File), WriteJSON(l.path(flagsFile), flags))
}

// WriteJSON writes a file for programs and people to read.
func WriteJSON(path string, value any) error {
	data, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(path, append(data, '\n'), 0o666)
}

func readJSON(path string, value any) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return json.Unmarshal(data, value)
}

func (l *local) Check(context.Context, *spec.Spec, string) error { return nil }

func (l *local) Deploy(ctx context.Context) error {
	if running, err := l.Exists(ctx); running || err != nil {
		return err
	}
	var flags []string
	if err := readJSON(l.path(flagsFile), &flags); err != nil {
		return err
	}
	flags = spawn.WithDefaults(migrateFlags(flags), l.formerPorts()...)
	pid, err := os.Create(l.path(pidFile))
	if err != nil {
		return err
	}
	defer pid.Close()
	// The server must inherit the lock, and package flock keeps its file to itself.
	if err := unix.Flock(int(pid.Fd()), unix.LOCK_EX); err != nil {
		return err
	}
	_ = os.Rename(l.path(logFile), l.path(formerLogFile)) // The first server has none.
	log, err := os.Create(l.path(logFile))
	if err != nil {
		return err
	}
	defer log.Close()

	// The new process writes its own id before it becomes the server, so there is
	// no moment at which killing this one would lose track of it.
	shell := []string{"-c", `echo $$ >&3 && exec "$@"`, "sh", l.executable}
	command := exec.Command("/bin/sh", append(shell, spawn.Arguments(flags)...)...)
	command.Stdout, command.Stderr, command.ExtraFiles = log, log, []*os.File{pid}
	command.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := command.Start(); err != nil {
		return err
	}
	go func() { _ = command.Wait() }() // reaps it if it ends first; its log has the reason
	return nil
}

// formerPorts returns flags for the last server's ports, where they are still free, so that clients
// need not be told of a restart.
func (l *local) formerPorts() (flags []string) {
	for _, port := range [][2]string{{"--http=", strings.TrimPrefix(l.before.URL, "http://")}, {"--grpc=", l.before.Addr}} {
		if port[1] == "" {
			continue
		}
		if listener, err := net.Listen("tcp", port[1]); err == nil && listener.Close() == nil {
			flags = append(flags, port[0]+port[1])
		}
	}
	return flags
}

func (l *local) Exists(context.Context) (bool, error) {
	lock := flock.New(l.path(pidFile), flock.SetFlag(os.O_RDONLY))
	defer lock.Close()
	free, err := lock.TryRLock()
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil && !free, err
}

func (l *local) WaitReady(ctx context.Context) (Endpoint, error) {
	alive := func() error {
		if running, err := l.Exists(ctx); running || err != nil {
			return err
		}
		log, _ := os.ReadFile(l.path(logFile))
		return fmt.Errorf("the server ended: %s (from %s)", textfile.LastWords(string(log)), l.path(logFile))
	}
	var addresses spawn.Addresses
	err := poll(ctx, 20*time.Millisecond, func() (found bool, err error) {
		log, err := os.Open(l.path(logFile))
		if err != nil {
			return false, err
		}
		defer log.Close()
		addresses, found = spawn.FindAddresses(log)
		return found, alive()
	})
	if err == nil {
		err = client.WaitReady(ctx, addresses.GRPC, client.Options{APIKey: os.Getenv(client.APIKeyVariable)}, alive)
	}
	return Endpoint{URL: "http://" + addresses.HTTP, Addr: addresses.GRPC}, err
}

func (l *local) Remove(ctx context.Context) error {
	server, err := l.findServer(ctx)
	if server == nil {
		return err
	}
	defer func() { _ = server.Release() }()
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		if err := server.Signal(signal); err != nil && !errors.Is(err, os.ErrProcessDone) {
			return err
		}
		err := pollFor(ctx, stopGrace, func() (bool, error) {
			running, err := l.Exists(ctx)
			return !running, err
		})
		if err == nil {
			// It is dead, but listed until the system reaps it, which some containers never do.
			_ = pollFor(ctx, reapGrace, func() (bool, error) { return server.Signal(syscall.Signal(0)) != nil, nil })
		}
		if !errors.Is(err, context.DeadlineExceeded) {
			return err
		}
	}
	return fmt.Errorf("the server, process %d, did not end", server.Pid)
}

// findServer returns nil if the server is not running.
func (l *local) findServer(ctx context.Context) (server *os.Process, err error) {
	// A server that has only just started has yet to write its id.
	err = pollFor(ctx, stopGrace, func() (bool, error) {
		text, _ := os.ReadFile(l.path(pidFile)) // Exists reports what is wrong with the file
		var process *os.Process
		if pid, err := strconv.Atoi(strings.TrimSpace(string(text))); err == nil && pid > 1 {
			// On Linux this is a handle, which cannot come to mean another process.
			// Taken before the lock is seen to be held, it can only be the server's.
			process, _ = os.FindProcess(pid) // on Unix it does not fail
		}
		running, err := l.Exists(ctx)
		if running {
			server = process
		}
		return !running || server != nil, err
	})
	return server, err
}

// pollFor polls often, and for a limited time.
func pollFor(ctx context.Context, limit time.Duration, check func() (done bool, err error)) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return poll(ctx, 20*time.Millisecond, check)
}

var errNotYet = errors.New("not yet")

// poll calls check until it is done or fails, or ctx ends.
func poll(ctx context.Context, interval time.Duration, check func() (done bool, err error)) error {
	_, err := backoff.Retry(ctx, func() (bool, error) {
		done, err := check()
		if !done && err == nil {
			return false, errNotYet
		}
		return done, backoff.Permanent(err)
	}, backoff.WithBackOff(backoff.NewConstantBackOff(interval)), backoff.WithMaxElapsedTime(0))
	return err
}
