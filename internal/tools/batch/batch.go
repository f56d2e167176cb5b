// Package batch runs a file of conversations through a server, and writes the
// replies, and preference pairs made of them, in the file's order. A Job belongs
// to one goroutine.
//
// The output is the record of progress: a line of it answers the input's line in the
// same place, and the pairs follow from the two. A line that must be answered again is
// replaced by way of a draft, a copy of the output that takes its place once it is whole.
package batch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"

	"bora/internal/progress"
	"bora/internal/tools/inorder"
	"bora/internal/tools/pairs"
	borav1 "bora/proto/bora/v1"
)

// Files are the paths of a job. Pairs and DPOPairs may be empty.
type Files struct{ Input, Output, Pairs, DPOPairs string }

// Counts are of an output's lines.
type Counts struct {
	Done, Failed int
	// Fallbacks were not ranked by the scorers, and Filtered had every candidate vetoed. Neither makes a pair.
	Fallbacks, Filtered int
	// Unchecked are answers of format 1, which does not say what gave them.
	Unchecked int
	// FirstFailure is the error of the first line that has one.
	FirstFailure string
}

func (c *Counts) add(a answer) {
	switch c.Done++; {
	case a.reply == nil:
		c.Failed, c.FirstFailure = c.Failed+1, cmp.Or(c.FirstFailure, a.failure)
	case a.run == nil:
		c.Unchecked++
	}
	if a.reply.GetRankingFallback() != "" {
		c.Fallbacks++
	}
	if a.filtered() {
		c.Filtered++
	}
}

// Totals count all of a job's lines, those of earlier runs included.
type Totals struct {
	Counts
	Lines, Resumed int
	// Pairs are by pairs.Kind.
	Pairs [2]pairs.Tally
}

// Job is an opened input, with its output so far.
type Job struct {
	Totals
	files  Files
	input  *os.File
	output *ledger
	pairs  []*pairFile
	// earlier has each run that has answered lines.
	earlier   []*identity
	variables variablesColumn
}

// Open checks the files, and passes the lines that an earlier run has answered.
func Open(files Files) (_ *Job, err error) {
	j := &Job{files: files}
	defer func() {
		if err != nil {
			err = errors.Join(err, j.Close())
		}
	}()
	if j.input, err = os.Open(files.Input); err != nil {
		return nil, err
	}
	if err := j.survey(); err != nil {
		return nil, err
	}
	if j.output, err = openLedger(files.Output, outputOpening, j.input); err != nil {
		return nil, err
	}
	opened := []*os.File{j.input, j.output.file}
	for kind, path := range [...]string{pairs.Reward: files.Pairs, pairs.DPO: files.DPOPairs} {
		if path == "" {
			continue
		}
		file, err := openLedger(path, pairs.Opening, opened...)
		if err != nil {
			return nil, err
		}
		j.pairs, opened = append(j.pairs, &pairFile{ledger: file, kind: pairs.Kind(kind)}), append(opened, file.file)
	}
	return j, j.resume()
}

func (j *Job) survey() error {
	if stat, err := j.input.Stat(); err != nil || !stat.Mode().IsRegular() {
		return cmp.Or(err, fmt.Errorf("%s must be a regular file, since it is read more than once", j.files.Input))
	}
	for e, err := range j.entries(nil, 0) {
		if err != nil {
			return err
		}
		j.Lines++
		j.variables.note(e.item)
	}
	if j.Lines == 0 {
		return fmt.Errorf("%s: it has no lines", j.files.Input)
	}
	return nil
}

// entry is a line of the input, with its answer if it has one.
type entry struct {
	item
	answer
	// index counts from 0, and leaves out blank lines.
	index int
}

// entries reads the input and, unless that is nil, its answers, from an index on.
func (j *Job) entries(answers *ledger, from int) iter.Seq2[entry, error] {
	return func(yield func(entry, error) bool) {
		next, index := answers.lines(), -1
		mismatch := func() error {
			return fmt.Errorf("line %d of %s does not answer the same line of %s: to start afresh, remove it or name another --output",
				index+1, answers.path, j.files.Input)
		}
		for item, err := range readItems(fromStart(j.input)) {
			if index++; err != nil {
				yield(entry{}, fmt.Errorf("%s: %w", j.files.Input, err))
				return
			}
			e := entry{item: item, index: index}
			line, err := next()
			if line != nil && index >= from {
				var ok bool
				if e.answer, ok = parseAnswer(line, item); !ok {
					err = mismatch()
				}
			}
			if (index >= from || err != nil) && !yield(e, err) || err != nil {
				return
			}
		}
		if line, err := next(); line != nil || err != nil {
			index++
			yield(entry{}, cmp.Or(err, mismatch()))
		}
	}
}

// count goes through a ledger's answers, and notes the runs that gave them. visit may be nil.
func (j *Job) count(answers *ledger, visit func(entry)) (counts Counts, _ error) {
	for e, err := range j.entries(answers, 0) {
		if err != nil || e.line == nil {
			return counts, err
		}
		counts.add(e.answer)
		if last := len(j.earlier) - 1; e.run != nil && (last < 0 || j.earlier[last].differs(e.run) != "") {
			j.earlier = append(j.earlier, e.run)
		}
		if visit != nil {
			visit(e)
		}
	}
	return counts, nil
}

func (j *Job) resume() (err error) {
	// Only a file whose every pair came from this output may be written anew.
	strays := make([]*strayFinder, len(j.pairs))
	for i, file := range j.pairs {
		strays[i] = newStrayFinder(file.ledger)
	}
	j.Counts, err = j.count(j.output, func(e entry) {
		for _, finder := range strays {
			finder.pass(e.answer)
		}
	})
	for _, finder := range strays {
		err = cmp.Or(err, finder.result(j.files.Output))
	}
	if j.Resumed = j.Done; err == nil && j.Failed+j.Fallbacks == 0 {
		// With nothing to try again, a draft can only be left from an earlier output of this name.
		err = j.output.removeDraft()
	}
	return err
}

// Options say how a job's requests are sent.
type Options struct {
	Client   borav1.InferenceClient
	Training borav1.TrainingClient
	// Model may be empty, and Server is its description.
	Model  string
	Server *borav1.DescribeResponse
	// Defaults are the settings of a line that does not give them.
	Defaults *borav1.GenerationParams
	// Scorer is as in RenderRequest.
	Scorer      string
	Concurrency int
	Progress    io.Writer
}

// Run answers the remaining lines, tries those again that failed or fell back, and writes the pairs.
// A bad line gets an error in the output. An error from Run means that the job has stopped; it can
// be resumed unless the error wraps ErrOtherRun.
func (j *Job) Run(ctx context.Context, options Options) error {
	s, err := newSession(options)
	if err == nil {
		err = cmp.Or(j.checkRun(s.run), s.checkPairs(len(j.pairs) > 0))
	}
	if err != nil {
		return err
	}
	failedEarlier := j.Failed
	if err = j.fill(ctx, s, j.output, &j.Counts, nil); err == nil && failedEarlier+j.Fallbacks > 0 {
		err = j.mend(ctx, s)
	}
	for i := 0; i < len(j.pairs) && err == nil; i++ {
		err = j.writePairs(ctx, s, j.pairs[i])
	}
	return err
}

// fill adds to a ledger the answers that it lacks. It copies those of old that need no other try.
// old may be nil.
func (j *Job) fill(ctx context.Context, s *session, into *ledger, counts *Counts, old *ledger) error {
	meter := progress.Start(s.Progress, "lines", counts.Done, j.Lines)
	defer meter.Stop()
	type outcome struct {
		answer
		asked bool
		// away, unless nil, says that the server did not take the line.
		away error
	}
	awayInARow := 0
	return inorder.Map(ctx, j.entries(old, counts.Done), s.Concurrency, func(ctx context.Context, e entry) (outcome, error) {
		// Errors are tried again only if an earlier run left them: this run's have had their retries.
		if again := e.reply.GetRankingFallback() != "" || e.reply == nil && e.index < j.Resumed; e.line != nil && !again {
			return outcome{answer: e.answer}, nil
		}
		a, err := s.ask(ctx, e.item)
		if a.reply == nil && e.reply != nil {
			a = e.answer
		}
		if errors.Is(err, errAway) {
			return outcome{a, true, err}, nil
		}
		return outcome{a, true, nil}, err
	}, func(o outcome) error {
		if err := into.add(o.line); err != nil {
			return err
		}
		counts.add(o.answer)
		meter.Step()
		// A scorer may fail on one line alone. If every line under way fails, the server is at fault, and the run stops.
		if o.away != nil {
			if awayInARow++; awayInARow == s.Concurrency {
				return o.away
			}
		} else if o.asked && o.reply != nil {
			awayInARow = 0
		}
		return nil
	})
}

// mend leaves the output as it is until the draft is whole, and goes on with the draft of a killed run.
func (j *Job) mend(ctx context.Context, s *session) error {
	draft, err := j.output.openDraft()
	if err != nil {
		return err
	}
	counts, err := j.count(draft, nil)
	if err == nil {
		err = j.checkRun(s.run)
	}
	if err != nil {
		return errors.Join(fmt.Errorf("%w; removing %s loses only the lines that were tried again", err, draft.path), draft.close())
	}
	if err := j.fill(ctx, s, draft, &counts, j.output); err != nil {
		return errors.Join(err, draft.close())
	}
	j.Counts = counts
	return j.output.replaceWith(draft)
}

// Close puts what was written on disk.
func (j *Job) Close() error {
	if j.input != nil {
		j.input.Close()
	}
	err := j.output.close()
	for _, file := range j.pairs {
		err = errors.Join(err, file.close())
	}
	return err
}
