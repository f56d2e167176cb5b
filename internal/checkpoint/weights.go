package checkpoint

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/nlpodyssey/safetensors"
	"golang.org/x/sys/unix"
)

// Tensor is a tensor of a safetensors file.
type Tensor struct {
	DType safetensors.DType
	Shape []int
	// Data is row-major and little-endian, and need not be aligned.
	Data []byte
}

// Weights are the tensors of a checkpoint's files, mapped read-only into memory.
type Weights struct {
	// Tensors are valid until Close.
	Tensors  map[string]Tensor
	mappings [][]byte
}

// OpenWeights maps the folder's weight files and reads only their headers.
func (f Folder) OpenWeights() (*Weights, error) {
	weights := &Weights{Tensors: map[string]Tensor{}}
	for _, name := range f.WeightFiles {
		if err := weights.add(filepath.Join(f.Dir, name)); err != nil {
			return nil, errors.Join(err, weights.Close())
		}
	}
	return weights, nil
}

func (w *Weights) add(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if info.Size() == 0 {
		return fmt.Errorf("%s is empty", path)
	}
	mapping, err := unix.Mmap(int(file.Fd()), 0, int(info.Size()), unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return fmt.Errorf("mapping %s: %w", path, err)
	}
	w.mappings = append(w.mappings, mapping)
	return w.parse(path, mapping)
}

func (w *Weights) parse(path string, content []byte) error {
	if isLFSPointer(content) {
		return lfsPointerError(path)
	}
	parsed, err := safetensors.Deserialize(content)
	if err != nil {
		// The parser knows no 8-bit float type, and quotes the name that it met.
		if strings.Contains(err.Error(), `"F8_`) {
			return fmt.Errorf("%s: %w", path, unsupportedFormat("FP8"))
		}
		return fmt.Errorf("%s is cut short, damaged or not a safetensors file: %w", path, err)
	}
	for _, named := range parsed.Tensors() {
		if _, seen := w.Tensors[named.Name]; seen {
			return fmt.Errorf("%s holds the tensor %s, and so does an earlier shard", path, named.Name)
		}
		view := named.TensorView
		tensor := Tensor{DType: view.DType(), Data: view.Data()}
		for _, size := range view.Shape() {
			tensor.Shape = append(tensor.Shape, int(size))
		}
		w.Tensors[named.Name] = tensor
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
	w.Tensors, w.mappings = nil, nil
	return err
}

func isLFSPointer(content []byte) bool {
	return bytes.HasPrefix(content, []byte("version https://git-lfs"))
}

func lfsPointerError(path string) error {
	return fmt.Errorf("%s is a Git LFS pointer, not the file itself: run `git lfs pull` in its folder", path)
}
