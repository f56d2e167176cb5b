package model

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"

	"bora/internal/checkpoint"
	"bora/internal/model/configjson"
	"bora/internal/model/lora"
)

// AdapterOptions are OpenAdapter's optional inputs.
type AdapterOptions struct {
	// Root, unless nil, holds the adapter's folder, and no file outside it is read.
	Root *os.Root
	// MaxRank, unless 0, is that of the slots that the adapter is for.
	MaxRank int
	// MaxBytes, unless 0, bounds Adapter.Bytes. The error wraps lora.ErrTooLarge.
	MaxBytes int64
	// Progress gets download progress and notices. It may be nil.
	Progress io.Writer
}

// Adapter is a PEFT LoRA adapter that runs beside its base's weights. Its own are
// in memory, where no change to its files reaches them.
type Adapter struct {
	// Rank is the largest of its modules'.
	Rank int
	// Companions are the base's where the adapter brings none.
	Companions
	// Warnings are for the user.
	Warnings []string

	updates     lora.Updates
	fingerprint string
	// copied is empty, or the folder that its files were copied to from a root.
	copied string
}

// Bytes is the host memory of the adapter's weights.
func (a *Adapter) Bytes() int64 { return a.updates.Bytes }

// Fingerprint is as Source's, for the base and the adapter together. All of the adapter's weights count.
func (a *Adapter) Fingerprint() string { return a.fingerprint }

// RemoveFiles deletes the private copy of an adapter that came from a root, once its
// tokenizer, template and settings have been read. Its weights stay.
func (a *Adapter) RemoveFiles() error { return os.RemoveAll(a.copied) }

// SetAdapter puts an adapter of the model's source in a slot, as device.Runner does.
func (m *Model) SetAdapter(slot int, a *Adapter) error {
	return m.Runner.SetAdapter(slot, a.updates.Modules)
}

// OpenAdapter reads and checks the adapter that ref names, as Open's does. It changes
// nothing in the source, and any goroutine may call it.
func (s *Source) OpenAdapter(ctx context.Context, ref string, options AdapterOptions) (*Adapter, error) {
	a := &Adapter{}
	err := a.open(ctx, s, ref, options)
	if err == nil {
		return a, nil
	}
	if a.copied != "" && strings.Contains(err.Error(), a.copied) {
		err = errors.New(strings.ReplaceAll(err.Error(), a.copied, ref))
	}
	return nil, errors.Join(err, a.RemoveFiles())
}

func (a *Adapter) open(ctx context.Context, base *Source, ref string, options AdapterOptions) (err error) {
	if options.Root != nil {
		if a.copied, err = os.MkdirTemp("", "bora-adapter-"); err == nil {
			err = lora.Copy(a.copied, options.Root, ref, options.MaxBytes)
		}
		if err != nil {
			return lora.Describe(ref, err)
		}
	}
	adapter, err := lora.Open(ctx, cmp.Or(a.copied, ref), options.Progress)
	if err != nil {
		return err
	}
	if reason := adapter.NeedsMerging(base.Config); reason != "" {
		return lora.Describe(ref, fmt.Errorf("it cannot run unmerged, since %s; this merges it: %s", reason, base.mergeCommand(ref, options.Root)))
	}
	if a.updates, err = adapter.Updates(base.Config, options.MaxRank, options.MaxBytes); err != nil {
		return lora.Describe(ref, err)
	}
	a.Rank, a.Companions = a.updates.Rank, base.withAdapter(adapter.Dir)
	generation, err := a.readGeneration(base.Config, adapter.Dir)
	if err = cmp.Or(err, joinFaults(generation.faults)); err == nil {
		a.Warnings = generation.warnings
		a.fingerprint, err = configjson.Digest(base.fingerprint, adapter.Digest, a.EndTokens, a.Sampling)
	}
	return lora.Describe(ref, err)
}

// AdapterCompanions are those that OpenAdapter would give, without the weights.
func (s *Source) AdapterCompanions(ctx context.Context, ref string) (Companions, error) {
	folder, err := checkpoint.Resolve(ctx, ref, checkpoint.Options{Adapter: true, NoWeights: true})
	if err != nil {
		return Companions{}, err
	}
	companions := s.withAdapter(folder.Dir)
	_, err = companions.readGeneration(s.Config, folder.Dir)
	return companions, lora.Describe(ref, err)
}

var plainWord = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

func (s *Source) mergeCommand(ref string, root *os.Root) string {
	quote := func(word string) string {
		if plainWord.MatchString(word) {
			return word
		}
		return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
	}
	original := "ORIGINAL_MODEL"
	if s.StoredProfile == "" && s.modelDir != "" {
		original = quote(s.modelDir)
	}
	if root != nil {
		ref = root.Name() + "/" + ref
	}
	return fmt.Sprintf("bora quantize --lora %s %s MERGED", quote(ref), original)
}
