package checkpoint

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"

	"github.com/gofrs/flock"
)

// Writer makes a new checkpoint folder. It works in a hidden folder until
// Commit, and the next Writer for the same destination clears what a killed one left.
type Writer struct {
	destination string
	// inPlace says that the destination is an existing empty folder. It may be a
	// mount point, which cannot be replaced, so the work happens inside it.
	inPlace bool
	// staging is the hidden folder, locked until Close.
	staging   *flock.Flock
	committed bool

	shardBytes int
	// pending is the next shard, which is all that a Writer holds in memory.
	pending      map[string]Tensor
	pendingBytes int
	shards       [][]string
	totalBytes   int64
	checksums    checksums
}

const stagingSuffix = ".bora-partial"

// NewWriter starts a checkpoint at destination, which must be absent or an empty
// folder. A shard holds at most shardBytes of tensors, or one tensor.
func NewWriter(destination string, shardBytes int) (*Writer, error) {
	destination, err := filepath.Abs(destination)
	if err != nil {
		return nil, err
	}
	w := &Writer{destination: destination, shardBytes: shardBytes, pending: map[string]Tensor{}, checksums: checksums{}}
	if w.inPlace, err = CheckDestination(destination); err != nil {
		return nil, err
	}
	staging := filepath.Join(filepath.Dir(destination), "."+filepath.Base(destination)+stagingSuffix)
	if w.inPlace {
		staging = filepath.Join(destination, stagingSuffix)
	}
	if err := os.MkdirAll(staging, 0o777); err != nil {
		return nil, err
	}
	w.staging = flock.New(staging, flock.SetFlag(os.O_RDONLY))
	if locked, err := w.staging.TryLock(); !locked && !lockUnsupported(err) {
		return nil, cmp.Or(err, fmt.Errorf("another process is writing %s", destination))
	}
	if err := w.clearLeftovers(); err != nil {
		return nil, errors.Join(err, w.staging.Close())
	}
	return w, nil
}

// clearLeftovers empties the hidden folder last, since it shows whose the other files are.
func (w *Writer) clearLeftovers() error {
	for _, name := range movedUp(w.destination) {
		if err := os.Remove(filepath.Join(w.destination, name)); err != nil {
			return err
		}
	}
	names, err := fileNames(w.staging.Path())
	for _, name := range names {
		err = errors.Join(err, os.Remove(w.path(name)))
	}
	return err
}

// movedUp lists the files of a Writer that was killed in moveFilesUp. Its hidden
// folder then still holds config.json, which is moved last.
func movedUp(destination string) []string {
	staged, _ := fileNames(filepath.Join(destination, stagingSuffix))
	if !slices.Contains(staged, ConfigFile) {
		return nil
	}
	ours := append(TokenizerFiles(func(string) bool { return true }), olderTokenizerFiles...)
	ours = append(ours, GenerationFile, SettingsFile, indexFile, checksumsFile)
	names, _ := fileNames(destination)
	return slices.DeleteFunc(names, func(name string) bool {
		return slices.Contains(staged, name) || !slices.Contains(ours, name) && !shardName.MatchString(name)
	})
}

// CheckDestination returns an error unless a checkpoint can be written at path
// without loss, and says whether a folder is there.
func CheckDestination(path string) (exists bool, err error) {
	return checkEmpty(path, movedUp(path))
}

func checkEmpty(path string, except []string) (exists bool, err error) {
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		return false, fmt.Errorf("cannot write a checkpoint at %s: %w", path, err)
	}
	for _, entry := range entries {
		if name := entry.Name(); name != stagingSuffix && name != "lost+found" && !slices.Contains(except, name) {
			return false, fmt.Errorf("%s already exists and is not empty: remove it or choose another folder", path)
		}
	}
	return true, nil
}

func (w *Writer) path(name string) string { return filepath.Join(w.staging.Path(), name) }

// Add appends a tensor, whose data must not change until Commit.
func (w *Writer) Add(name string, tensor Tensor) error {
	if w.pendingBytes+len(tensor.Data) > w.shardBytes {
		if err := w.flush(); err != nil {
			return err
		}
	}
	w.pending[name] = tensor
	w.pendingBytes += len(tensor.Data)
	return nil
}

// unnumberedShard names a shard until the number of shards is known.
func unnumberedShard(number int) string { return fmt.Sprintf("shard-%d", number) }

func (w *Writer) flush() error {
	if len(w.pending) == 0 {
		return nil
	}
	w.shards = append(w.shards, slices.Collect(maps.Keys(w.pending)))
	err := w.create(unnumberedShard(len(w.shards)), func(file io.Writer) error {
		return WriteSafetensors(file, w.pending)
	})
	w.totalBytes += int64(w.pendingBytes)
	w.pendingBytes = 0
	clear(w.pending)
	// Otherwise the heap would grow to two shards before this one is freed.
	runtime.GC()
	return err
}

// CopyAs copies a file into the checkpoint.
func (w *Writer) CopyAs(name, path string) error {
	source, err := os.Open(path)
	if err != nil {
		return err
	}
	defer source.Close()
	return w.create(name, func(file io.Writer) error {
		_, err := io.Copy(file, source)
		return err
	})
}

// CreateJSON writes a value into the checkpoint.
func (w *Writer) CreateJSON(name string, value any) error {
	return w.create(name, func(file io.Writer) error {
		encoder := json.NewEncoder(file)
		encoder.SetIndent("", "  ")
		return encoder.Encode(value)
	})
}

func (w *Writer) create(name string, write func(io.Writer) error) error {
	file, err := os.Create(w.path(name))
	if err != nil {
		return err
	}
	hash := crc32.NewIEEE()
	err = write(io.MultiWriter(file, hash))
	w.checksums[name] = hash.Sum32()
	return errors.Join(err, file.Sync(), file.Close())
}

// Commit writes the index, config.json and the checksums, and moves the checkpoint into place.
func (w *Writer) Commit(config any) error {
	if err := w.flush(); err != nil {
		return err
	}
	index := index{Metadata: map[string]any{"total_size": w.totalBytes}, WeightMap: map[string]string{}}
	for i, tensors := range w.shards {
		shard := fmt.Sprintf(shardNameFormat, i+1, len(w.shards))
		if err := os.Rename(w.path(unnumberedShard(i+1)), w.path(shard)); err != nil {
			return err
		}
		w.checksums[shard] = w.checksums[unnumberedShard(i+1)]
		delete(w.checksums, unnumberedShard(i+1))
		for _, name := range tensors {
			index.WeightMap[name] = shard
		}
	}
	if err := w.CreateJSON(indexFile, index); err != nil {
		return err
	}
	if err := w.CreateJSON(ConfigFile, config); err != nil {
		return err
	}
	// The server's settings are the operator's to edit.
	delete(w.checksums, SettingsFile)
	if err := w.create(checksumsFile, w.checksums.write); err != nil {
		return err
	}
	if err := syncFolder(w.staging.Path()); err != nil {
		return err
	}
	if w.inPlace {
		return w.moveFilesUp()
	}
	// Rename fails if the destination has appeared meanwhile.
	err := os.Rename(w.staging.Path(), w.destination)
	w.committed = err == nil
	return err
}

func syncFolder(path string) error {
	folder, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}

func (w *Writer) moveFilesUp() error {
	if _, err := checkEmpty(w.destination, nil); err != nil {
		return err
	}
	names, err := filesWithConfigLast(w.staging.Path())
	if err != nil {
		return err
	}
	for _, name := range names {
		if err := os.Rename(w.path(name), filepath.Join(w.destination, name)); err != nil {
			return errors.Join(err, w.clearLeftovers())
		}
	}
	return nil
}

// filesWithConfigLast lists a checkpoint's files in the order in which to publish
// them: nothing is taken for a checkpoint until it has its config.json.
func filesWithConfigLast(dir string) ([]string, error) {
	names, err := fileNames(dir)
	if err != nil {
		return nil, err
	}
	return append(slices.DeleteFunc(names, func(name string) bool { return name == ConfigFile }), ConfigFile), nil
}

// Close discards whatever was not committed.
func (w *Writer) Close() error {
	if w.committed {
		return w.staging.Close()
	}
	return errors.Join(os.RemoveAll(w.staging.Path()), w.staging.Close())
}
