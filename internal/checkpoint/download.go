package checkpoint

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"
	"golang.org/x/sync/errgroup"

	"bora/internal/progress"
)

const parallelTransfers = 4

// download is one remote file on its way into a cache.
type download struct {
	name string
	// path appears only once the file is whole and verified.
	path, lockPath string
	size           int64
	// open returns the content from offset on or, if the server ignored the
	// offset, from 0; start says which.
	open func(ctx context.Context, offset int64) (body io.ReadCloser, start int64, err error)
	// stall is how long the server may stay silent.
	stall time.Duration
	// digest is in hexadecimal, or empty if the origin offers none.
	digest  string
	newHash func() hash.Hash
}

// downloadAll runs the downloads whose files are missing, under one progress bar.
func downloadAll(ctx context.Context, downloads []download, log io.Writer) error {
	var missing []download
	var total int64
	for _, d := range downloads {
		if !hasSize(d.path, d.size) {
			missing = append(missing, d)
			total += d.size
		}
	}
	if len(missing) == 0 {
		return nil
	}
	meter := progress.StartTransfer(log, "downloading", total)
	defer meter.Stop()
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelTransfers)
	for _, d := range missing {
		group.Go(func() error {
			if err := d.run(ctx, meter); err != nil {
				return fmt.Errorf("downloading %s: %w", d.name, err)
			}
			return nil
		})
	}
	return group.Wait()
}

func hasSize(path string, size int64) bool {
	info, err := os.Stat(path)
	return err == nil && info.Size() == size
}

func (d download) run(ctx context.Context, meter *progress.Meter) error {
	for _, path := range []string{d.path, d.lockPath} {
		if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
			return err
		}
	}
	lock, err := waitForLock(ctx, d.lockPath)
	if err != nil {
		return err
	}
	defer lock.Close()
	if hasSize(d.path, d.size) { // Another process fetched it meanwhile.
		meter.Add(d.size)
		return nil
	}

	file, err := os.OpenFile(d.path+".incomplete", os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o666)
	if err != nil {
		return err
	}
	defer file.Close()
	part := &partialFile{file: file, hash: d.newHash(), meter: meter}
	if _, err := io.Copy(writerFunc(part.count), file); err != nil {
		return err
	}
	resumed := part.size > 0
	err = d.complete(ctx, part)
	if resumed && errors.Is(err, errCorrupt) {
		// The fault may lie in what an earlier run left.
		err = d.complete(ctx, part)
	}
	if err != nil {
		return err
	}
	if err := file.Sync(); err != nil {
		return err
	}
	return os.Rename(file.Name(), d.path)
}

var errCorrupt = errors.New("the content does not match its published checksum")

// complete appends the missing bytes and verifies the whole, which it discards if wrong.
func (d download) complete(ctx context.Context, part *partialFile) error {
	for furthest := part.size; part.size < d.size; {
		// Only attempts that bring no new byte count as tries.
		var err error
		furthest, err = retry(ctx, func() (int64, error) {
			err := d.attempt(ctx, part)
			switch {
			case err != nil && !errors.As(err, &transientError{}):
				return 0, backoff.Permanent(err)
			case part.size > furthest:
				return part.size, nil
			}
			return furthest, err
		}, nil)
		if err = cmp.Or(ctx.Err(), err); err != nil {
			return err
		}
	}
	if part.size != d.size || d.digest != "" && hex.EncodeToString(part.hash.Sum(nil)) != d.digest {
		return errors.Join(errCorrupt, part.restart(d.newHash()))
	}
	return nil
}

func (d download) attempt(ctx context.Context, part *partialFile) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var stalled atomic.Bool
	watchdog := time.AfterFunc(d.stall, func() { stalled.Store(true); cancel() })
	defer watchdog.Stop()
	interrupted := func(err error) error {
		if stalled.Load() {
			err = fmt.Errorf("the server sent nothing for %v", d.stall)
		}
		return transientError{err}
	}

	body, start, err := d.open(ctx, part.size)
	if err != nil {
		if stalled.Load() {
			return interrupted(err)
		}
		return err
	}
	defer body.Close()
	if start != part.size {
		if err := part.restart(d.newHash()); err != nil {
			return err
		}
	}
	var diskErr error
	_, err = io.CopyN(writerFunc(func(chunk []byte) (n int, _ error) {
		n, diskErr = part.write(chunk)
		watchdog.Reset(d.stall)
		return n, diskErr
	}), body, d.size-part.size)
	if err != nil && diskErr == nil {
		return interrupted(err)
	}
	return diskErr
}

// partialFile keeps the size and hash of an unfinished download.
type partialFile struct {
	file  *os.File
	hash  hash.Hash
	size  int64
	meter *progress.Meter
	// shown is the most that size has been, since the meter cannot go back.
	shown int64
}

func (p *partialFile) write(chunk []byte) (int, error) {
	if n, err := p.file.Write(chunk); err != nil {
		return n, err
	}
	return p.count(chunk)
}

func (p *partialFile) count(chunk []byte) (int, error) {
	if p.size += int64(len(chunk)); p.size > p.shown {
		p.meter.Add(p.size - p.shown)
		p.shown = p.size
	}
	return p.hash.Write(chunk)
}

func (p *partialFile) restart(fresh hash.Hash) error {
	p.hash, p.size = fresh, 0
	return p.file.Truncate(0)
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(chunk []byte) (int, error) { return f(chunk) }
