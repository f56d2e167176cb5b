package pipeline

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"bora/bench"
	"bora/internal/checkpoint"
	"bora/internal/model"
	"bora/internal/rank"
	"bora/internal/settings"
	"bora/internal/tools/submission/deployer"
	"bora/internal/tools/submission/judge"
	"bora/internal/tools/submission/records"
	"bora/internal/tools/submission/spec"
)

// begin finds or makes the submission's record, and claims it.
func (r *run) begin(ctx context.Context) (release func(), err error) {
	fresh, err := r.newRecord(ctx)
	if err != nil {
		return nil, err
	}
	if err := r.checkServices(ctx, fresh); err != nil {
		return nil, err
	}
	// Comments and spelling in the files do not count, only what they say.
	fingerprint := sha256.New()
	if err := json.NewEncoder(fingerprint).Encode([]any{r.spec, r.conversations}); err != nil {
		return nil, err
	}
	for {
		found, err := r.Store.ResumeOrAdd(fmt.Sprintf("%x", fingerprint.Sum(nil)), fresh)
		if err != nil {
			return nil, err
		}
		if release, err = r.Store.Claim(found.ID); err != nil {
			return nil, err
		}
		usable, err := r.adopt(ctx, found.ID)
		switch {
		case usable && found == fresh:
			fmt.Fprintln(r.Progress, "submitting", found.ID)
			return release, nil
		case usable:
			fmt.Fprintln(r.Progress, "resuming", found.ID)
			return release, nil
		}
		if release(); err != nil {
			return nil, err
		}
	}
}

// adopt takes over a claimed submission, or abandons it if its files have changed.
func (r *run) adopt(ctx context.Context, id string) (usable bool, err error) {
	if r.record, err = r.Store.Get(id); err != nil {
		return false, err
	}
	// Another process may have ended it between the search and the claim.
	if r.record.Status != records.Pending {
		return false, fmt.Errorf("%s has just become %s", id, r.record.Status)
	}
	stale, err := r.staleness(ctx)
	if err != nil {
		return false, fmt.Errorf("cannot check the files of %s, which stays pending: %w", id, err)
	}
	if stale == "" {
		return true, nil
	}
	fmt.Fprintf(r.Progress, "not resuming %s: %s\n", id, stale)
	return false, r.abandon(ctx, stale+", so it was submitted anew")
}

// checkServices finds out now what a late stage would find after hours.
func (r *run) checkServices(ctx context.Context, fresh *records.Record) error {
	if err := checkStorage(ctx, fresh.StoredModel); err != nil {
		return fmt.Errorf("storage: %w", err)
	}
	d, err := deployer.New(fresh.Deployment, fresh.ID, r.Store.Folder(fresh.ID), r.Executable)
	if err == nil {
		err = d.Check(ctx, r.spec, fresh.StoredModel)
	}
	if err != nil {
		return fmt.Errorf("deployment: %w", err)
	}
	for _, scorer := range r.spec.ServedScorers() {
		// A cluster, or an adapter's base, reads its scorers with rights of its own.
		if fresh.Deployment.Kind != spec.Local || scorer.IsService() {
			continue
		}
		if err := r.checkClassifier(ctx, scorer); err != nil {
			return fmt.Errorf("the scorer %q: %w", scorer.Name, err)
		}
	}
	if err := judge.Check(ctx, r.spec.FamilyFriendly, r.Progress); err != nil {
		return fmt.Errorf("family_friendly.judge: %w", err)
	}
	return nil
}

func (r *run) checkClassifier(ctx context.Context, scorer settings.Scorer) error {
	source, err := model.Open(ctx, scorer.Model, model.OpenOptions{Progress: r.Progress})
	if err != nil {
		return err
	}
	defer source.Close()
	config := source.Config
	if !config.Classifier {
		return fmt.Errorf("%s is a %s, not a sequence classifier", scorer.Model, config.Architecture)
	}
	_, err = rank.Head{Labels: config.LabelNames, ProblemType: config.ProblemType}.Place(string(scorer.Output))
	return err
}

func checkStorage(ctx context.Context, storedModel string) error {
	if !filepath.IsAbs(storedModel) {
		return checkpoint.CheckUpload(ctx, storedModel)
	}
	if err := os.MkdirAll(filepath.Dir(storedModel), 0o777); err != nil {
		return err
	}
	trial, err := os.MkdirTemp(filepath.Dir(storedModel), ".trial")
	if err != nil {
		return err
	}
	return os.Remove(trial)
}

func (r *run) newRecord(ctx context.Context) (*records.Record, error) {
	s := r.spec
	profile, err := s.QuantProfile()
	if err != nil {
		return nil, err
	}
	place, err := deployer.Locate(ctx, s.Deployment)
	if err != nil {
		return nil, err
	}
	label := string(profile)
	if s.IsAdapter() {
		label = "lora"
	}
	id := NewID(cmp.Or(s.Name, path.Base(cmp.Or(s.LoRA, s.ModelRepo))), label)
	stored := filepath.Join(cmp.Or(s.Storage, filepath.Join(r.Store.Dir, "models")), id)
	if s.StoresInS3() {
		stored = strings.TrimRight(s.Storage, "/") + "/" + id
	}
	record := &records.Record{
		ID:               id,
		Status:           records.Pending,
		Timestamp:        time.Now().UTC().Truncate(time.Second),
		ModelRepo:        s.ModelRepo,
		LoRA:             s.LoRA,
		Profile:          string(profile),
		Calibrate:        cmp.Or(s.Calibrate, "default"),
		StoredModel:      stored,
		Deployment:       place,
		RewardModel:      s.RewardModel,
		Scorers:          s.Scorers,
		GenerationParams: s.GenerationParams,
		Formatter:        s.Formatter,
		RewardFormatter:  s.RewardFormatter,
		RewardSuffix:     s.RewardSuffix,
		Profiler:         s.ProfileSettings(),
		Stages:           []records.Stage{},
		GPUCounts:        map[string]int{},
		Latencies:        []bench.Latency{},
	}
	if s.RewardModel == "" && s.Scorers == nil {
		record.RewardModel = settings.DefaultModel
	}
	if s.IsAdapter() {
		if err := r.takeFromBase(ctx, record); err != nil {
			return nil, fmt.Errorf("deployment.base: %w", err)
		}
	}
	return record, nil
}

var notInAName = regexp.MustCompile(`^[^a-z]+|[^a-z0-9]+`)

// NewID is a DNS label short enough for KServe to add "-predictor-NAMESPACE". Its
// random end keeps people who share a bucket or a namespace apart.
func NewID(name, label string) string {
	name = strings.Trim(notInAName.ReplaceAllString(strings.ToLower(name), "-"), "-")
	// Related fine-tunes differ at the end of their names, so a long one loses its middle.
	const start, end = 11, 12
	if len(name) > start+1+end {
		name = strings.TrimRight(name[:start], "-") + "-" + strings.TrimLeft(name[len(name)-end:], "-")
	}
	return fmt.Sprintf("%s-%s-%06x", cmp.Or(name, "model"), label, rand.IntN(1<<24))
}
