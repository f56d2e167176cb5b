package batch

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"
)

// ledger is a locked file of lines that a killed run may have begun. Its existing lines
// are read first, and then more are added.
type ledger struct {
	// path has no symbolic link, so that a draft replaces the file itself.
	path string
	file *os.File
	lock *flock.Flock
	// opening is what each line begins with.
	opening string
}

// openLedger refuses a path that leads to one of the job's other files.
func openLedger(path, opening string, others ...*os.File) (*ledger, error) {
	if stat, err := os.Stat(path); err == nil {
		if !stat.Mode().IsRegular() {
			return nil, fmt.Errorf("%s must be a regular file, since a run resumes from it", path)
		}
		for _, other := range others {
			if otherStat, err := other.Stat(); err == nil && os.SameFile(stat, otherStat) {
				return nil, fmt.Errorf("%s and %s are the same file", other.Name(), path)
			}
		}
	}
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o666)
	if err != nil {
		return nil, err
	}
	l := &ledger{file: file, lock: flock.New(path), opening: opening}
	if l.path, err = filepath.EvalSymlinks(path); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	if locked, err := l.lock.TryLock(); !locked {
		return nil, errors.Join(cmp.Or(err, fmt.Errorf("another run is writing %s", path)), file.Close())
	}
	return l, nil
}

func fromStart(file *os.File) io.Reader { return io.NewSectionReader(file, 0, math.MaxInt64) }

// lines returns a function that gives each whole line in turn, with its end, and then nil. At that
// point it cuts off a line that was being written when a run was killed. A nil ledger has no lines.
func (l *ledger) lines() func() ([]byte, error) {
	var unread *bufio.Reader
	if l != nil {
		unread = bufio.NewReaderSize(fromStart(l.file), 1<<16)
	}
	var size int64
	return func() ([]byte, error) {
		if unread == nil {
			return nil, nil
		}
		line, err := unread.ReadBytes('\n')
		if !errors.Is(err, io.EOF) {
			size += int64(len(line))
			return line, err
		}
		switch unread = nil; {
		case len(line) == 0:
			return nil, nil
		case !bytes.HasPrefix(line, []byte(l.opening)) && !bytes.HasPrefix([]byte(l.opening), line):
			return nil, fmt.Errorf("%s holds something that bora batch did not write: remove it, or name another file", l.path)
		}
		return nil, l.file.Truncate(size)
	}
}

func (l *ledger) add(line []byte) error {
	_, err := l.file.Write(line)
	return err
}

// draftPath is hidden, since TRL reads every other file in the pairs' folder.
func (l *ledger) draftPath() string {
	return filepath.Join(filepath.Dir(l.path), "."+filepath.Base(l.path)+".draft")
}

// openDraft opens the file that is to replace this one, and lets nobody read it who cannot read this.
func (l *ledger) openDraft() (*ledger, error) {
	stat, err := l.file.Stat()
	if err != nil {
		return nil, err
	}
	draft, err := openLedger(l.draftPath(), l.opening)
	if err != nil {
		return nil, err
	}
	if err := draft.file.Chmod(stat.Mode()); err != nil {
		return nil, errors.Join(err, draft.close())
	}
	return draft, nil
}

func (l *ledger) removeDraft() error {
	if err := os.Remove(l.draftPath()); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// replaceWith takes over a draft, with its lock.
func (l *ledger) replaceWith(draft *ledger) error {
	err := draft.file.Sync()
	if err == nil {
		err = os.Rename(draft.path, l.path)
	}
	if err == nil {
		l.file, l.lock, draft.file, draft.lock = draft.file, draft.lock, l.file, l.lock
	}
	return errors.Join(err, draft.close())
}

func (l *ledger) close() error {
	if l == nil {
		return nil
	}
	return errors.Join(l.file.Sync(), l.file.Close(), l.lock.Unlock())
}
