package lora

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"bora/internal/checkpoint"
)

const (
	adapterWeightsFile = "adapter_model.safetensors"
	// maxCompanionBytes is far above any tokenizer, or the header of an adapter's weights.
	maxCompanionBytes = 128 << 20
)

// Copy brings an adapter's files from beneath a root to a private folder, where
// whatever reads them by path meets no link, and no change while it reads.
func Copy(to string, root *os.Root, folder string, maxBytes int64) error {
	// Opening a FIFO as a root would wait for its writer.
	if info, err := root.Stat(folder); err != nil {
		return err
	} else if !info.IsDir() {
		return errors.New("this is a file: name the folder that holds the adapter")
	}
	exists := func(name string) bool {
		_, err := root.Lstat(folder + "/" + name)
		return !errors.Is(err, fs.ErrNotExist)
	}
	// Their names are enough to explain what a folder holds instead.
	for _, name := range []string{"adapter_model.bin", checkpoint.ConfigFile} {
		if exists(name) {
			if err := os.WriteFile(filepath.Join(to, name), nil, 0o600); err != nil {
				return err
			}
		}
	}
	names := []string{checkpoint.AdapterConfigFile, checkpoint.GenerationFile, checkpoint.SettingsFile, adapterWeightsFile}
	for _, name := range slices.Concat(checkpoint.TokenizerFiles(exists), names) {
		limit := int64(maxCompanionBytes)
		if name == adapterWeightsFile {
			limit = weightsFileLimit(maxBytes)
		}
		if !exists(name) {
			continue
		}
		if err := copyFromRoot(filepath.Join(to, name), root, folder+"/"+name, limit); err != nil {
			return err
		}
	}
	return nil
}

// weightsFileLimit allows for float32, which takes twice what is kept.
func weightsFileLimit(maxBytes int64) int64 {
	const unbounded = 1 << 60
	if maxBytes <= 0 {
		return unbounded
	}
	return 2*min(maxBytes, unbounded) + maxCompanionBytes
}

func copyFromRoot(to string, root *os.Root, name string, limit int64) error {
	source, err := root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer source.Close()
	info, err := source.Stat()
	switch {
	case err != nil:
		return err
	case !info.Mode().IsRegular():
		return fmt.Errorf("%s is not a regular file", name)
	case info.Size() > limit:
		return fmt.Errorf("%w: %s has %d bytes, and the most is %d", ErrTooLarge, name, info.Size(), limit)
	}
	if err := os.MkdirAll(filepath.Dir(to), 0o700); err != nil {
		return err
	}
	copied, err := os.Create(to)
	if err != nil {
		return err
	}
	_, err = io.Copy(copied, io.LimitReader(source, info.Size()))
	return errors.Join(err, copied.Close())
}
