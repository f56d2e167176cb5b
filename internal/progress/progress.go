// Package progress shows how far a long job is: as a bar on a terminal, and as
// an occasional line in a log. A Meter is safe for concurrent use.
package progress

import (
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

const (
	lineInterval = 15 * time.Second
	// minBytes keeps configuration files from getting a meter each.
	minBytes = 1 << 20
)

// Meter counts the steps or the bytes of one job.
type Meter struct {
	bar *progressbar.ProgressBar // nil in a log

	log     io.Writer
	name    string
	inBytes bool
	total   int64

	mutex    sync.Mutex
	done     int64
	lastLine time.Time
}

// Start begins a job of total steps, of which done are already behind it.
func Start(w io.Writer, name string, done, total int) *Meter {
	return (&Meter{log: w, name: name, done: int64(done), total: int64(total), lastLine: time.Now()}).show()
}

// StartTransfer begins a job of total bytes. A log gets its first and last counts too. w may be nil.
func StartTransfer(w io.Writer, name string, total int64) *Meter {
	if w == nil || total < minBytes {
		w = io.Discard
	}
	return (&Meter{log: w, name: name, inBytes: true, total: total}).show()
}

func (m *Meter) show() *Meter {
	if file, ok := m.log.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		m.bar = progressbar.NewOptions64(m.total,
			progressbar.OptionSetWriter(file),
			progressbar.OptionSetDescription(m.name),
			progressbar.OptionShowCount(),
			progressbar.OptionShowBytes(m.inBytes),
			progressbar.OptionSetWidth(20),
			progressbar.OptionSetRenderBlankState(true),
			progressbar.OptionThrottle(100*time.Millisecond),
			progressbar.OptionClearOnFinish())
		_ = m.bar.Set64(m.done) // as below: a job does not fail for want of its bar
	}
	return m
}

// Step counts one more.
func (m *Meter) Step() { m.Add(1) }

// Add counts so many more.
func (m *Meter) Add(count int64) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	m.done += count
	if m.bar != nil {
		_ = m.bar.Add64(count)
	} else if time.Since(m.lastLine) >= lineInterval || m.inBytes && m.done == m.total {
		m.lastLine = time.Now()
		fmt.Fprintf(m.log, "%s: %s of %s\n", m.name, m.spell(m.done), m.spell(m.total))
	}
}

func (m *Meter) spell(count int64) string {
	if m.inBytes {
		return humanize.Bytes(uint64(count))
	}
	return fmt.Sprint(count)
}

// Stop takes the bar off the terminal.
func (m *Meter) Stop() {
	if m.bar != nil {
		_ = m.bar.Finish()
	}
}

// Steps returns a meter for a job that calls back after each step, and only then tells its total.
func Steps(w io.Writer, name string) func(done, total int) {
	var meter *Meter
	return func(done, total int) {
		if meter == nil {
			meter = Start(w, name, done-1, total)
		}
		if meter.Step(); done == total {
			meter.Stop()
		}
	}
}
