package registry

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"bora/internal/checkpoint"
	"bora/internal/invalid"
	"bora/internal/registry/catalog"
)

// maxFolderEntries bounds the work of a look at a folder that is no adapter's.
const maxFolderEntries = 1024

// adapterRoot is the folder that clients may name adapters in. It is opened anew for each
// use, since a tool that syncs it may put another folder in its place.
type adapterRoot struct {
	absolute string
	// reading keeps the base's files open until a load has ended, and guards closed.
	reading sync.Mutex
	closed  bool
}

func openAdapterRoot(path string) (*adapterRoot, error) {
	absolute, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(absolute)
	if err != nil {
		return nil, err
	}
	return &adapterRoot{absolute: absolute}, root.Close()
}

func (r *adapterRoot) Close() error {
	r.reading.Lock()
	defer r.reading.Unlock()
	r.closed = true
	return nil
}

func (r *adapterRoot) open() (*os.Root, error) {
	root, err := os.OpenRoot(r.absolute)
	return root, unreadable(err)
}

// unreadable marks a fault of the volume, which another replica may not have. Nil stays nil.
func unreadable(err error) error {
	if err == nil {
		return nil
	}
	return catalog.Unavailable("reading --adapter-root: " + err.Error())
}

// relative takes a path that is relative to the root, or begins with it.
func (r *adapterRoot) relative(path string) string {
	if beneath, err := filepath.Rel(r.absolute, path); err == nil {
		return beneath
	}
	return path
}

// Look counts every file in the folder, and not only an adapter's: while any is being
// written, such as an optimizer's state, the tokenizer may be yet to come.
func (r *adapterRoot) Look(path string) (stamp catalog.Stamp, err error) {
	root, err := r.open()
	if err != nil {
		return stamp, err
	}
	defer root.Close()
	path = r.relative(path)
	names, err := entriesOf(root, path, maxFolderEntries)
	if _, fromSystem := errors.AsType[unix.Errno](err); errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) {
		return stamp, catalog.ErrUnknown
	} else if fromSystem && !errors.Is(err, unix.ELOOP) {
		return stamp, unreadable(err)
	} else if err != nil {
		return stamp, &invalid.Error{Field: "model", Reason: "links must be relative and stay beneath --adapter-root: " + err.Error()}
	}
	hash := sha256.New()
	for _, name := range append(names, ".", checkpoint.ToolTemplateFile) {
		// The change time is the one that cp -p and rsync cannot set back. A file that cannot be opened has zeros.
		status := statusOf(root, path+"/"+name)
		fmt.Fprintln(hash, name, status.Ino, status.Size, status.Mtim, status.Ctim)
		if changed := time.Unix(status.Ctim.Unix()); changed.After(stamp.Changed) {
			stamp.Changed = changed
		}
	}
	stamp.ID = string(hash.Sum(nil))
	return stamp, nil
}

// entriesOf returns up to limit names, or all for -1, in order.
func entriesOf(root *os.Root, folder string, limit int) ([]string, error) {
	file, err := root.OpenFile(folder, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	names, err := file.Readdirnames(limit)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	slices.Sort(names)
	return names, err
}

// statusOf opens the file, since that makes an NFS client ask its server instead of its cache.
func statusOf(root *os.Root, name string) (status unix.Stat_t) {
	if file, err := root.OpenFile(name, os.O_RDONLY|unix.O_NONBLOCK, 0); err == nil {
		defer file.Close()
		_ = unix.Fstat(int(file.Fd()), &status)
	}
	return status
}

// Names returns each NAME and OWNER/NAME that has an adapter's config.
func (r *adapterRoot) Names() (names []string, err error) {
	root, err := r.open()
	if err != nil {
		return nil, err
	}
	defer root.Close()
	isAdapter := func(folder string) bool {
		_, err := root.Stat(folder + "/" + checkpoint.AdapterConfigFile)
		return err == nil
	}
	top, err := entriesOf(root, ".", -1)
	for _, folder := range top {
		if isAdapter(folder) {
			names = append(names, folder)
		} else if !strings.HasPrefix(folder, ".") {
			inner, _ := entriesOf(root, folder, -1) // A file has none.
			for _, name := range inner {
				if isAdapter(folder + "/" + name) {
					names = append(names, folder+"/"+name)
				}
			}
		}
	}
	return names, err
}
