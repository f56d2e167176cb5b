package pipeline

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"bora/internal/tools/submission/records"
)

// maxWarnings keeps a server that warns in a loop from filling its record.
const maxWarnings = 50

// warn notes what keepWarnings will store.
func (r *run) warn(messages ...string) { r.warnings = append(r.warnings, messages...) }

// keepWarnings stores and prints a stage's warnings, even if the stage failed. Several stages read the
// same file, and a stage may be repeated, so each warning is kept only once.
func (r *run) keepWarnings(stage string) error {
	messages := r.warnings
	if r.warnings = nil; len(messages) == 0 {
		return nil
	}
	before := len(r.record.Warnings)
	err := r.update(func(record *records.Record) {
		for _, message := range messages {
			known := func(w records.Warning) bool { return strings.HasPrefix(message, w.Message) }
			if len(record.Warnings) < maxWarnings && !slices.ContainsFunc(record.Warnings, known) {
				record.Warnings = append(record.Warnings, records.Warning{Stage: stage, Message: message})
			}
		}
	})
	for _, warning := range r.record.Warnings[before:] {
		fmt.Fprintf(r.Output, "%-22s warning: %s\n", stage, warning.Message)
	}
	return err
}

// noteServerWarnings notes the warnings that the server has logged so far.
func (r *run) noteServerWarnings(ctx context.Context) {
	d, err := r.deployer()
	if err == nil {
		var logged []string
		logged, err = d.Warnings(ctx)
		r.warn(logged...)
	}
	if err != nil && ctx.Err() == nil {
		r.warn("the server's log cannot be read, so its warnings are missing here: " + err.Error())
	}
}
