// Package keys knows whose each API key is, and follows the file that lists them.
// Nothing that it logs or returns holds a key. A Ring is safe for concurrent use.
package keys

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"time"

	"bora/internal/textfile"
)

const (
	// fixedName is the name of the one key that is not in the file.
	fixedName = "BORA_API_KEY"
	// pollInterval is the time between two readings of the file. Reading it by its path follows
	// a rename, a Secret's swapped link and a network volume, all of which a watch would miss.
	pollInterval = 500 * time.Millisecond
	maxFileBytes = 4 << 20
)

// Holder is who a key belongs to.
type Holder struct {
	Name  string
	Admin bool
}

// holders are found by a key's digest, so that the time of a search tells nothing about any key.
type holders map[[sha256.Size]byte]Holder

func digest(key string) [sha256.Size]byte { return sha256.Sum256([]byte(key)) }

// Ring is the keys in force. A nil one stands for a server that asks for none.
type Ring struct {
	fixed, path string
	logger      *slog.Logger
	holders     atomic.Pointer[holders]

	// The rest is Follow's. latest is the last reading, and judged the last that was taken or refused.
	latest, judged reading
	listed         []entry
}

// reading is the file's text, or why there is none.
type reading struct{ text, failure string }

// Open returns the ring of an admin's key and of a file, either of which may be empty. If both are, it is nil.
func Open(fixed, path string, logger *slog.Logger) (*Ring, error) {
	if fixed == "" && path == "" {
		return nil, nil
	}
	// A key read from a file often ends in a newline, which no header can carry.
	r := &Ring{fixed: strings.TrimSpace(fixed), path: path, logger: logger}
	if r.fixed == "" && fixed != "" {
		return nil, errors.New("the API key is only white space")
	}
	if path == "" {
		return r, r.enforce(nil)
	}
	r.latest = r.read()
	err := r.judge()
	if err == nil && len(*r.holders.Load()) == 0 {
		err = errors.New("the list has no key")
	}
	if err != nil {
		return nil, fmt.Errorf("--api-keys %s: %w", path, err)
	}
	return r, nil
}

// Find returns the holder of the key in an Authorization header. Where no key is asked for,
// everyone is the same nameless admin.
func (r *Ring) Find(authorization string) (Holder, bool) {
	if r == nil {
		return Holder{Admin: true}, true
	}
	scheme, key, _ := strings.Cut(authorization, " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return Holder{}, false
	}
	holder, known := (*r.holders.Load())[digest(strings.TrimSpace(key))]
	return holder, known
}

// Follow keeps the ring up with its file until ctx ends. Only one goroutine may call it.
func (r *Ring) Follow(ctx context.Context) {
	if r == nil || r.path == "" {
		return
	}
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pollInterval):
			r.poll()
		}
	}
}

// poll acts on a change once two readings agree, since half of a YAML list is often a list too.
func (r *Ring) poll() {
	before := r.latest
	if r.latest = r.read(); r.latest != before || r.latest == r.judged {
		return
	}
	if err := r.judge(); err != nil {
		r.logger.Error("the API keys stay as they were, since their file cannot be used", "file", r.path, "error", err)
	}
}

func (r *Ring) read() reading {
	text, err := textfile.ReadFirst(r.path, maxFileBytes+8)
	switch {
	case err != nil:
		return reading{failure: err.Error()}
	case len(text) > maxFileBytes:
		return reading{failure: fmt.Sprintf("the file is over the limit of %d MiB", maxFileBytes>>20)}
	}
	return reading{text: string(text)}
}

// judge puts the latest reading in force, or says why it cannot.
func (r *Ring) judge() error {
	if r.judged = r.latest; r.latest.failure != "" {
		return errors.New(r.latest.failure)
	}
	listed, err := parse(r.latest.text)
	if err != nil {
		return err
	}
	if err := checkWhole(r.latest.text, listed, r.listed); err != nil {
		return err
	}
	if err := r.enforce(listed); err != nil {
		return err
	}
	r.logger.Info("API keys read", "file", r.path, "keys", len(listed))
	return nil
}

// checkWhole refuses a text that ends within a key of the list before it, as when a disk has
// filled up. The stump would be a key that is easy to guess.
func checkWhole(text string, listed, before []entry) error {
	for _, e := range listed {
		if !strings.HasSuffix(text, e.key) {
			continue
		}
		for _, old := range before {
			if old.key != e.key && strings.HasPrefix(old.key, e.key) {
				return fmt.Errorf("line %d: the file seems to be cut off within a key; if it is whole, end it with a line break", e.line)
			}
		}
	}
	return nil
}

func (r *Ring) enforce(listed []entry) error {
	next := holders{}
	if r.fixed != "" {
		next[digest(r.fixed)] = Holder{Name: fixedName, Admin: true}
	}
	for _, e := range listed {
		if e.key == r.fixed && !e.Admin {
			return fmt.Errorf("line %d: this key is also %s, which is an admin's: unset that, or add admin: true", e.line, fixedName)
		}
		next[digest(e.key)] = e.Holder
	}
	r.listed = listed
	r.holders.Store(&next)
	return nil
}
