package pipeline

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"

	"bora/internal/calibration"
	"bora/internal/checkpoint"
	"bora/internal/model"
	"bora/internal/settings"
	"bora/internal/tools/spawn"
	"bora/internal/tools/submission/records"
	"bora/internal/tools/submission/spec"
)

// sources are the files that a submission's file names, as they are now.
type sources struct {
	// files come in the same order each time.
	files    []string
	warnings []string

	// The rest is unset for an adapter on a base.
	architecture string
	parameters   int64
}

// fetchSources downloads whatever the cache lacks, so a new revision on the hub or in a bucket shows.
func (r *run) fetchSources(ctx context.Context) (found sources, err error) {
	if r.spec.IsAdapter() {
		// Its scorers are the base's.
		folder, err := checkpoint.Resolve(ctx, r.spec.LoRA, checkpoint.Options{Adapter: true, Progress: r.Progress})
		if err != nil {
			return found, err
		}
		found.files = folder.Files()
	} else if err := r.addModel(ctx, &found); err != nil {
		return found, err
	}
	if judge := r.spec.FamilyFriendly; judge.Judge != "" && !judge.IsGuard() {
		err = r.addClassifier(ctx, judge.Judge, &found)
	}
	return found, err
}

func (r *run) addModel(ctx context.Context, found *sources) error {
	source, err := model.Open(ctx, r.spec.ModelRepo, model.OpenOptions{LoRA: r.spec.LoRA, Progress: r.Progress, CheckConfig: r.checkLengths})
	if err != nil {
		return err
	}
	defer source.Close()
	found.files, found.warnings, found.architecture, found.parameters = source.Files, source.Warnings, source.Config.Architecture, source.Parameters
	merged, err := r.spec.SettingsOver(source.SettingsFile)
	if err != nil {
		return err
	}
	if r.spec.Calibrate != "" && r.spec.Calibrate != calibration.Off {
		found.files = append(found.files, r.spec.Calibrate)
	}
	onCluster := r.spec.Deployment.Kind == spec.KServe
	for _, flag := range spec.FileFlags {
		if path, _ := spawn.CutFlag(r.spec.Deployment.Args, flag); path != "" && !onCluster {
			found.files = append(found.files, filesAt(path)...)
		}
	}
	for _, scorer := range r.spec.ScorersOf(merged) {
		if template := scorer.TemplateFile(); template != "" {
			found.files = append(found.files, template)
		}
		if scorer.IsService() || scorer.Model == settings.DefaultModel {
			continue
		}
		// A cluster reads its scorers with rights of its own.
		if err := r.addClassifier(ctx, scorer.Model, found); err != nil && onCluster && ctx.Err() == nil {
			found.warnings = append(found.warnings, fmt.Sprintf("the scorer %q cannot be read from this machine, so a resumed run cannot see whether it has changed: %v", scorer.Name, err))
		} else if err != nil {
			return fmt.Errorf("the scorer %q: %w", scorer.Name, err)
		}
	}
	return nil
}

// filesAt returns a file, or a folder's tokenizer. A word such as "auto" has none.
func filesAt(path string) (files []string) {
	isFile := func(name string) bool {
		info, err := os.Stat(filepath.Join(path, name))
		return err == nil && info.Mode().IsRegular()
	}
	if isFile("") {
		return []string{path}
	}
	for _, name := range checkpoint.TokenizerFiles(isFile) {
		files = append(files, filepath.Join(path, name))
	}
	return files
}

func (r *run) addClassifier(ctx context.Context, ref string, found *sources) error {
	source, err := model.Open(ctx, ref, model.OpenOptions{Progress: r.Progress})
	if err != nil {
		return err
	}
	found.files = append(found.files, source.Files...)
	for _, warning := range source.Warnings {
		found.warnings = append(found.warnings, ref+": "+warning)
	}
	return source.Close()
}

// fingerprint covers every byte of the files, but not their folders or times. A model's own
// fingerprint only samples its tensors, and would miss a fine-tune of a few tokens' embeddings.
func (s sources) fingerprint(ctx context.Context) (string, error) {
	all := sha256.New()
	for _, path := range s.files {
		// A CRC keeps up with the disk, and nobody here forges a collision.
		content := crc32.New(crc32.MakeTable(crc32.Castagnoli))
		size, err := sumFile(ctx, content, path)
		if err != nil {
			return "", err
		}
		fmt.Fprintf(all, "%q %d %x\n", filepath.Base(path), size, content.Sum32())
	}
	return fmt.Sprintf("%x", all.Sum(nil)), nil
}

func sumFile(ctx context.Context, sum hash.Hash, path string) (size int64, err error) {
	file, err := os.Open(path)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	for err == nil {
		var count int64
		if count, err = io.CopyN(sum, file, 64<<20); err == nil {
			err = context.Cause(ctx)
		}
		size += count
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return size, err
}

// download notes what the later stages will be made from.
func (r *run) download(ctx context.Context) (string, error) {
	found, err := r.fetchSources(ctx)
	if err != nil {
		return "", err
	}
	r.warn(found.warnings...)
	fingerprint, err := found.fingerprint(ctx)
	if err != nil {
		return "", err
	}
	note := fmt.Sprintf("%s with %d parameters", found.architecture, found.parameters)
	if r.spec.IsAdapter() {
		if note, err = r.stageAdapter(ctx); err != nil {
			return "", err
		}
	}
	return note, r.update(func(record *records.Record) {
		if record.SourceFingerprint = fingerprint; !r.spec.IsAdapter() {
			record.Architecture, record.NumParameters = found.architecture, &found.parameters
		}
	})
}

// staleness says why a run cannot resume from its finished stages. It is empty if the run can.
func (r *run) staleness(ctx context.Context) (string, error) {
	if !r.finished(downloadStage) {
		return "", nil
	}
	if r.record.SourceFingerprint == "" {
		return "an earlier release began it, and did not note from which files", nil
	}
	found, err := r.fetchSources(ctx)
	if err != nil {
		return "", err
	}
	fingerprint, err := found.fingerprint(ctx)
	if err != nil || fingerprint == r.record.SourceFingerprint {
		return "", err
	}
	return "its files have changed since it was interrupted", nil
}
