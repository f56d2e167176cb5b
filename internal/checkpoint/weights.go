package checkpoint

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"bora/internal/textfile"
)

// Tensor is a tensor of a safetensors file.
type Tensor struct {
	DType DType
	Shape []int
	// Data is row-major and little-endian, and need not be aligned.
	Data []byte

	// file is nil unless Data is mapped from it, at offset.
	file   *os.File
	offset int
}

// Read fills buffer with the tensor's data, which it takes from the file and not
// the mapping, so that a file that was cut is an error and not a fault.
func (t Tensor) Read(buffer []byte) error {
	if t.file == nil {
		copy(buffer, t.Data)
		return nil
	}
	var group errgroup.Group
	group.SetLimit(readers)
	for start := 0; start < len(t.Data); start += pieceBytes {
		group.Go(func() error {
			_, err := t.file.ReadAt(buffer[start:min(start+pieceBytes, len(t.Data))], int64(t.offset+start))
			return err
		})
	}
	return group.Wait()
}

// Weights are the tensors of a checkpoint's files, mapped read-only into memory.
// A mapping follows its file, so they are to be read under Guard.
type Weights struct {
	// Tensors are valid until Close.
	Tensors  map[string]Tensor
	files    []weightFile
	mappings [][]byte
	// checksums are the stored ones of those files that have one.
	checksums []uint32
}

type weightFile struct {
	*os.File
	opened fs.FileInfo
}

// OpenWeights maps the folder's weight files and reads only their headers. An
// adapter's it reads whole, so that its tensors do not depend on the file.
func (f Folder) OpenWeights() (*Weights, error) {
	weights := &Weights{}
	for _, name := range f.WeightFiles {
		if err := weights.add(filepath.Join(f.Dir, name)); err != nil {
			return nil, errors.Join(err, weights.Close())
		}
		if sum, listed := f.checksums[name]; listed {
			weights.checksums = append(weights.checksums, sum)
		}
	}
	return weights, nil
}

func (w *Weights) add(path string) error {
	if filepath.Base(path) == adapterWeightsFile {
		content, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		return w.addTensors(path, content, nil)
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	info, err := file.Stat()
	if err != nil {
		return errors.Join(err, file.Close())
	}
	w.files = append(w.files, weightFile{file, info})
	var mapping []byte
	if info.Size() > 0 {
		if mapping, err = unix.Mmap(int(file.Fd()), 0, int(info.Size()), unix.PROT_READ, unix.MAP_SHARED); err != nil {
			return fmt.Errorf("mapping %s: %w", path, err)
		}
		w.mappings = append(w.mappings, mapping)
	}
	return w.Guard(func() error { return w.addTensors(path, mapping, file) })
}

func (w *Weights) addTensors(path string, content []byte, mapped *os.File) error {
	if len(content) == 0 {
		return fmt.Errorf("%s is empty", path)
	}
	if err := textfile.RefuseLFSPointer(path, content); err != nil {
		return err
	}
	tensors, err := ParseSafetensors(content)
	if err != nil {
		return fmt.Errorf("%s %w", path, err)
	}
	if w.Tensors == nil {
		w.Tensors = map[string]Tensor{}
	}
	for name, tensor := range tensors {
		if _, seen := w.Tensors[name]; seen {
			return fmt.Errorf("%s holds the tensor %s, and so does an earlier shard", path, name)
		}
		tensor.file = mapped
		w.Tensors[name] = tensor
	}
	return nil
}

// Guard calls read, and fails if a file has changed since it was opened. It
// survives the fault of touching a file that was cut, but only in Go code on this
// goroutine: everything else must be given what Tensor.Read copied.
func (w *Weights) Guard(read func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		cause := recover()
		if _, fault := cause.(interface{ Addr() uintptr }); fault {
			err = errors.New("a weights file could not be read: its disk or volume has failed")
		} else if cause != nil {
			panic(cause)
		}
		err = cmp.Or(w.checkUnchanged(), err)
	}()
	return read()
}

func (w *Weights) checkUnchanged() error {
	for _, file := range w.files {
		now, err := file.Stat()
		if err != nil {
			return err
		}
		if now.Size() != file.opened.Size() || !now.ModTime().Equal(file.opened.ModTime()) {
			return fmt.Errorf("%s changed while it was being loaded: start again once it is whole", file.Name())
		}
	}
	return nil
}

// Evict takes the pages read so far out of the process's resident set. The
// tensors stay valid: reading one again brings it back from the file.
func (w *Weights) Evict() {
	for _, mapping := range w.mappings {
		_ = unix.Madvise(mapping, unix.MADV_DONTNEED) // Only advice: a failure costs memory, not answers.
	}
}

// Close unmaps the files.
func (w *Weights) Close() error {
	var err error
	for _, mapping := range w.mappings {
		err = errors.Join(err, unix.Munmap(mapping))
	}
	for _, file := range w.files {
		err = errors.Join(err, file.Close())
	}
	*w = Weights{}
	return err
}
