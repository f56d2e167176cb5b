// Package pipeline takes a submission through its stages. It records each as it
// ends, and every stage may be repeated, so a run that is killed at any moment
// resumes where it was. Runs of different submissions may overlap.
package pipeline

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"time"

	"bora/internal/prompt"
	"bora/internal/tools/submission/deployer"
	"bora/internal/tools/submission/records"
	"bora/internal/tools/submission/spec"
)

// Options are what a run needs besides its submission.
type Options struct {
	Store *records.Store
	// Executable is the bora that quantizes, and serves on this machine.
	Executable string
	// Output gets a line for each stage, and Progress what happens within them.
	Output, Progress io.Writer
}

// The stages that others refer to. Records store the names of all.
const (
	downloadStage = "download"
	quantizeStage = "quantize"
	uploadStage   = "upload"
	templateStage = "template"
	deployStage   = "deploy"
	readyStage    = "wait until ready"
)

type stage struct {
	name string
	// work returns a note for the stage's line.
	work func(*run, context.Context) (note string, err error)
}

func (r *run) stages() []stage {
	making := []stage{{downloadStage, (*run).download}}
	if !r.spec.IsAdapter() {
		making = append(making, stage{quantizeStage, (*run).quantize})
	}
	return append(making, []stage{
		{uploadStage, (*run).upload},
		{templateStage, (*run).template},
		{deployStage, (*run).deploy},
		{readyStage, (*run).waitReady},
		{"stress check", (*run).stress},
		{"profile", (*run).profile},
		{"family-friendly score", (*run).score},
	}...)
}

// run is one process's work on one submission.
type run struct {
	Options
	spec          *spec.Spec
	conversations []prompt.Conversation
	// record is as of the last update.
	record *records.Record
	// warnings are those of the stage under way.
	warnings []string
}

// Submit runs a submission to its end. If the same one is pending, and its files
// are unchanged, it resumes that. When ctx ends first, the submission stays pending and its server stays up.
func Submit(ctx context.Context, s *spec.Spec, options Options) (*records.Record, error) {
	conversations, err := s.FamilyFriendly.ReadConversations()
	if err != nil {
		return nil, err
	}
	r := &run{Options: options, spec: s, conversations: conversations}
	release, err := r.begin(ctx)
	if err != nil {
		return nil, err
	}
	defer release()

	id := r.record.ID
	if err := r.forgetLostDeployment(ctx); err != nil {
		return nil, fmt.Errorf("cannot resume %s: %w", id, err)
	}
	for _, stage := range r.stages() {
		if r.finished(stage.name) {
			fmt.Fprintf(r.Output, "%-22s done earlier\n", stage.name)
			continue
		}
		start := time.Now()
		note, err := stage.work(r, ctx)
		took := time.Since(start)
		if err = errors.Join(err, r.keepWarnings(stage.name)); err == nil {
			err = r.finish(stage.name, took, note)
		}
		if ctx.Err() != nil {
			return nil, fmt.Errorf("interrupted at the stage %q: run the same command to resume, or `bora submissions teardown %s`", stage.name, id)
		} else if err != nil {
			return nil, r.fail(ctx, fmt.Errorf("%s: %w", stage.name, err))
		}
	}
	err = r.update(func(record *records.Record) { record.Status = records.Deployed })
	return r.record, err
}

func (r *run) update(change func(*records.Record)) error {
	record, err := r.Store.Update(r.record.ID, change)
	if err == nil {
		r.record = record
	}
	return err
}

func (r *run) finished(name string) bool {
	return slices.ContainsFunc(r.record.Stages, func(stage records.Stage) bool { return stage.Name == name })
}

func (r *run) finish(name string, took time.Duration, note string) error {
	seconds := math.Round(took.Seconds()*1000) / 1000
	err := r.update(func(record *records.Record) {
		record.Stages = append(record.Stages, records.Stage{Name: name, Seconds: seconds})
		switch name {
		case quantizeStage:
			record.QuantizeSeconds = &seconds
		case readyStage:
			record.ReadySeconds = &seconds
		}
	})
	if err == nil {
		fmt.Fprintf(r.Output, "%-22s %8.2f s  %s\n", name, seconds, note)
	}
	return err
}

// forgetLostDeployment has a resumed run deploy again if its server is gone, as after a reboot.
func (r *run) forgetLostDeployment(ctx context.Context) error {
	if !r.finished(deployStage) {
		return nil
	}
	d, err := r.deployer()
	if err != nil {
		return err
	}
	if exists, err := d.Exists(ctx); exists || err != nil {
		return err
	}
	fmt.Fprintln(r.Progress, "its server is gone, and will be deployed again")
	return r.update(func(record *records.Record) {
		record.Stages = slices.DeleteFunc(record.Stages, func(stage records.Stage) bool {
			return stage.Name == deployStage || stage.Name == readyStage
		})
	})
}

func (r *run) fail(ctx context.Context, cause error) error {
	return errors.Join(fmt.Errorf("%s failed at %w", r.record.ID, cause), r.abandon(ctx, cause.Error()))
}

// abandon removes the deployment, and records why.
func (r *run) abandon(ctx context.Context, failure string) error {
	id := r.record.ID
	cleanUpErr := CleanUp(context.WithoutCancel(ctx), r.Store, id)
	if cleanUpErr != nil {
		cleanUpErr = fmt.Errorf("cleaning up failed too, so run `bora submissions teardown %s`: %w", id, cleanUpErr)
	}
	return errors.Join(cleanUpErr, r.update(func(record *records.Record) { record.Status, record.Failure = records.Failed, failure }))
}

// CleanUp removes what a submission has deployed, and a model that it did not
// finish storing. The caller holds the submission's claim.
func CleanUp(ctx context.Context, store *records.Store, id string) error {
	record, err := store.Get(id)
	if err != nil {
		return err
	}
	r := &run{Options: Options{Store: store}, record: record}
	// Deploy starts from the template, so nothing can exist before there is one.
	if r.finished(templateStage) {
		d, err := r.deployer()
		if err == nil {
			err = d.Remove(ctx)
		}
		if err != nil {
			return err
		}
	}
	err = r.removeStaging()
	return errors.Join(err, r.update(func(record *records.Record) {
		record.Deployment.URL, record.Deployment.Addr = "", ""
		// The stored model's path is how another try finds the staging folder.
		if err == nil && !r.finished(uploadStage) && !r.isWhole(record.StoredModel) {
			record.StoredModel = ""
		}
	}))
}

func (r *run) deployer() (deployer.Deployer, error) {
	place, err := r.follow(r.record.Deployment)
	if err != nil {
		return nil, err
	}
	return deployer.New(place, r.record.ID, r.Store.Folder(r.record.ID), r.Executable)
}
