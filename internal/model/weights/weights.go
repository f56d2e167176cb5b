// Package weights hands out a model's tables and matrices, one at a time, whether
// they come from a published checkpoint, from Bora's stored format or from a seed.
// It owns the meaning of the tensors' names, and also writes the stored format.
//
// It touches no device. A Set or a Writer belongs to one goroutine at a time.
package weights

import (
	"errors"
	"fmt"
	"strings"

	"bora/internal/checkpoint"
	"bora/internal/device"
	"bora/internal/model/arch"
)

// Set is a model's weights, checked against its configuration.
type Set struct {
	reader
	// Config has what only the tensors tell, such as the gains of the heads' norms.
	Config arch.Config
	// Parameters counts the values in the language model's tensors, a tied head's once.
	Parameters int64
	// Digest tells these weights from others, as checkpoint.Weights.Digest does. It leaves out a Draft's changes.
	Digest string
	// Warnings are for the user.
	Warnings []string

	// files and readAhead are nil for synthetic weights.
	files     *checkpoint.Weights
	readAhead *checkpoint.ReadAhead
}

// reader supplies the entries of a layout, whatever their origin.
type reader interface {
	// Table has memory of its own, which a back end may keep. The next Linear reports its failure.
	Table(arch.Table) device.Floats
	// Linear leaves the spec's Profile unset. The matrix is valid until the next call.
	Linear(arch.Linear) (device.LinearSpec, error)
}

// Open maps a folder's weights. Unless it is nil, amend may change a published checkpoint.
func Open(folder checkpoint.Folder, config arch.Config, format Format, amend func(*Draft) error) (*Set, error) {
	files, err := folder.OpenWeights()
	if err != nil {
		return nil, err
	}
	s, scratch := &Set{Config: config, files: files}, &scratch{}
	var entries fileWeights
	err = files.Guard(func() (err error) {
		if format.StoredProfile() != "" {
			entries, err = s.openStored(format.stored, scratch)
		} else {
			entries, err = s.openPublished(format.fp8, amend)
		}
		if err == nil {
			s.Digest, err = files.Digest()
		}
		return err
	})
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	reader := newFileReader(entries, files, scratch, s.Config.Layout())
	s.reader, s.readAhead = reader, reader.ReadAhead
	s.Evict()
	return s, nil
}

func (s *Set) openStored(info storedInfo, scratch *scratch) (*stored, error) {
	entries := &stored{config: s.Config, profile: info.Profile, tensors: s.files.Tensors, scratch: scratch}
	err := entries.check()
	s.Config, s.Parameters = entries.config, info.Parameters
	return entries, err
}

func (s *Set) openPublished(fp8 fp8Format, amend func(*Draft) error) (*published, error) {
	entries, err := newPublished(s.Config, s.files.Tensors, fp8)
	if err == nil && amend != nil {
		err = amend(&entries.Draft)
	}
	if err != nil {
		return nil, err
	}
	skipped, err := entries.check()
	if len(skipped) > 0 {
		const shown = 8
		if len(skipped) > shown {
			skipped = append(skipped[:shown], fmt.Sprintf("and %d more", len(skipped)-shown))
		}
		notice := fmt.Sprintf("a %s has no place for these tensors, so they are skipped: %s", s.Config.Architecture, strings.Join(skipped, ", "))
		if s.Warnings = append(s.Warnings, notice); err != nil {
			err = fmt.Errorf("%w; %s", err, notice)
		}
	}
	// The tensors now have exactly the shapes that are counted.
	s.Config.Biases, s.Config.HeadNorms, s.Parameters = entries.Config.Biases, entries.Config.HeadNorms, entries.Config.CountParameters()
	return entries, err
}

// Evict keeps a load's memory to about one matrix of the source.
func (s *Set) Evict() {
	if s.files != nil {
		s.files.Evict()
	}
}

// Close unmaps the files, on which nothing that was handed out depends.
func (s *Set) Close() error {
	if s.readAhead != nil {
		s.readAhead.Close()
	}
	if s.files == nil {
		return nil
	}
	return s.files.Close()
}
