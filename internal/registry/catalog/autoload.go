package catalog

import (
	"errors"
	"log/slog"
	"maps"
	"slices"
	"time"

	"bora/internal/invalid"
	"bora/internal/predict"
)

const (
	// DefaultSettle is how long a folder must stay the same before it is taken to be whole.
	DefaultSettle = 2 * time.Second
	// longSettled is the age at which a folder need not be watched first, even if its volume's clock is somewhat off.
	longSettled = time.Minute
	// retryAfter is how long a refusal holds for a folder that has not changed. Its cause may have been a full disk.
	retryAfter = 30 * time.Second
	// maxComing bounds the threads that a volume which hangs can hold.
	maxComing = 1024
)

// Unavailable is a passing fault of the folders, which clients and proxies should retry.
type Unavailable string

func (u Unavailable) Error() string { return string(u) }

// Unwrap gives it the status of predict.ErrUnavailable, without that error's words.
func (Unavailable) Unwrap() error { return predict.ErrUnavailable }

const errChanging = Unavailable("the adapter's folder is still being written")

// Folders are the adapters on a volume, which others may write to at any time.
type Folders interface {
	// Look describes a folder as it is now. It wraps ErrUnknown if there is none.
	Look(path string) (Stamp, error)
	// Names lists the folders that seem to hold an adapter.
	Names() ([]string, error)
}

// Stamp is one state of a folder.
type Stamp struct {
	// ID changes whenever anything in the folder does. It is never empty.
	ID string
	// Changed is when that last was, by the volume's clock.
	Changed time.Time
}

// Autoload makes the catalog a cache of folders: an adapter is read when a request names it,
// follows its folder, and gives way to others when the host is full.
type Autoload struct {
	Folders Folders
	// BaseNames are never an adapter's.
	BaseNames []string
	Settle    time.Duration
	Logger    *slog.Logger
}

// refusal is why a folder in some state could not be loaded.
type refusal struct {
	stamp string
	until time.Time
	err   error
}

// summon returns the version that name is about to have. It needs c.mu.
func (c *Catalog) summon(name string) (*version, error) {
	auto := c.options.Autoload
	if auto == nil || CheckName(name, auto.BaseNames) != nil {
		return nil, ErrUnknown
	}
	if v, ok := c.coming[name]; ok {
		return v, nil
	}
	if len(c.coming) >= maxComing {
		return nil, Unavailable("too many names are being looked for in --adapter-root")
	}
	v := newVersion(name)
	v.ready, c.coming[name] = make(chan struct{}), v
	// The load belongs to no request, so that the first one's hanging up does not fail the rest.
	go func() {
		v.err = c.fetch(v)
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.coming, name)
		close(v.ready)
	}()
	return v, nil
}

// fetch lists a version that requests are waiting for.
func (c *Catalog) fetch(v *version) error {
	auto := c.options.Autoload
	stamp, err := auto.Folders.Look(v.name)
	if err != nil {
		return err
	}
	if err := c.refusalOf(v.name, stamp); err != nil {
		return err
	}
	if time.Since(stamp.Changed) < longSettled {
		time.Sleep(auto.Settle)
		if err := c.checkStill(v.name, stamp); err != nil {
			return err
		}
	}
	return c.readFolder(v, stamp, nil)
}

func (c *Catalog) refusalOf(name string, stamp Stamp) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if refused := c.refused[name]; refused.stamp == stamp.ID && time.Now().Before(refused.until) {
		return refused.err
	}
	return nil
}

func (c *Catalog) checkStill(name string, stamp Stamp) error {
	if now, err := c.options.Autoload.Folders.Look(name); err != nil || now.ID != stamp.ID {
		return errChanging
	}
	return nil
}

// errOvertaken says that an admin has loaded or unloaded the name meanwhile.
var errOvertaken = errors.New("the name has changed hands")

// readFolder lists v, read from a folder that has settled, in place of old, which may be nil.
func (c *Catalog) readFolder(v *version, stamp Stamp, old *version) (err error) {
	c.loading <- struct{}{}
	defer func() { <-c.loading }()
	c.mu.Lock()
	if err = errOvertaken; c.listed[v.name] == old {
		err = c.checkRoom(v.name)
	}
	c.mu.Unlock()
	if err != nil {
		return err
	}
	v.Adapter, err = c.options.Open(c.lifetime, v.name, v.name)
	if changed := c.checkStill(v.name, stamp); changed != nil {
		return changed
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if cause, broken := errors.AsType[*invalid.Error](err); broken {
		err = &invalid.Error{Field: "model", Reason: cause.Reason}
		c.refused[v.name] = refusal{stamp.ID, time.Now().Add(retryAfter), err}
		c.options.Autoload.Logger.Error("an adapter's folder cannot be loaded", "name", v.name, "earlier_version_stays", old != nil, "error", cause.Reason)
	}
	switch {
	case err != nil:
		return err
	case c.listed[v.name] != old:
		return errOvertaken
	case old != nil && old.Fingerprint == v.Fingerprint:
		// Nothing that matters has changed, so its slot and its cached pages can stay.
		old.stamp = stamp.ID
	default:
		v.stamp = stamp.ID
		c.list(v)
		c.options.Autoload.Logger.Info("adapter loaded from its folder", "name", v.name, "replaces_another", old != nil)
	}
	return nil
}

// ownStamp is empty unless path is the folder that name would be autoloaded from.
func (c *Catalog) ownStamp(name, path string) string {
	if auto := c.options.Autoload; auto != nil {
		own, errOwn := auto.Folders.Look(name)
		if given, err := auto.Folders.Look(path); err == nil && errOwn == nil && given.ID == own.ID {
			return own.ID
		}
	}
	return ""
}

// watch keeps the catalog up with the folders, so that requests for what is loaded never touch the volume.
func (c *Catalog) watch() {
	// seen has each followed adapter's stamp, or failure, at the round before.
	seen := map[*version]string{}
	for nextSurvey := time.Now(); ; {
		select {
		case <-c.lifetime.Done():
			return
		case <-time.After(c.options.Autoload.Settle):
		}
		c.mu.Lock()
		maps.DeleteFunc(c.refused, func(_ string, r refusal) bool { return time.Now().After(r.until) })
		followed := slices.DeleteFunc(slices.Collect(maps.Values(c.listed)), func(v *version) bool { return !v.follows() })
		c.mu.Unlock()
		before := seen
		seen = map[*version]string{}
		for _, v := range followed {
			seen[v] = c.follow(v, before[v])
		}
		if began := time.Now(); !began.Before(nextSurvey) {
			c.survey()
			// Thousands of folders on a slow volume get a twentieth of the time.
			nextSurvey = began.Add(20 * time.Since(began))
		}
	}
}

// follow acts on a change of v's folder once two rounds have seen it, and returns what this one saw.
func (c *Catalog) follow(v *version, before string) (seen string) {
	logger := c.options.Autoload.Logger
	stamp, err := c.options.Autoload.Folders.Look(v.name)
	if seen = stamp.ID; err != nil {
		seen = err.Error()
	}
	switch gone := errors.Is(err, ErrUnknown); {
	case err != nil && !gone && seen != before:
		logger.Error("an adapter stays as it is, since its folder cannot be read", "name", v.name, "error", err)
	case gone && seen == before:
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.listed[v.name] == v && c.retire(v.name) {
			logger.Info("adapter unloaded, since its folder is gone", "name", v.name)
		}
	case err == nil && seen == before && seen != v.stamp && c.refusalOf(v.name, stamp) == nil:
		// A broken folder is logged there, and a later round tries again after any failure.
		_ = c.readFolder(newVersion(v.name), stamp, v)
	}
	return seen
}

// survey keeps the last list while the volume fails, which follow and requests report.
func (c *Catalog) survey() {
	auto := c.options.Autoload
	names, err := auto.Folders.Names()
	if err != nil {
		return
	}
	names = slices.DeleteFunc(names, func(name string) bool { return CheckName(name, auto.BaseNames) != nil })
	slices.Sort(names)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.surveyed = names
}

// Offered returns, in order, the adapters that are loaded and those that a request would load.
// It does not touch the volume, so it may be a few seconds behind.
func (c *Catalog) Offered() []Entry {
	if c == nil {
		return nil
	}
	entries := c.List()
	loaded := len(entries)
	c.mu.Lock()
	names := c.surveyed
	c.mu.Unlock()
	for _, name := range names {
		if _, found := slices.BinarySearchFunc(entries[:loaded], Entry{Name: name}, byName); !found {
			entries = append(entries, Entry{Name: name, Created: c.created})
		}
	}
	slices.SortFunc(entries, byName)
	return entries
}

// Offers says whether Offered has a name.
func (c *Catalog) Offers(name string) bool {
	if c == nil {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	_, found := slices.BinarySearch(c.surveyed, name)
	return found || c.listed[name] != nil
}
