// Package batch runs a file of conversations through a server, and writes the
// replies, and preference pairs made of them, in the file's order. A Job belongs
// to one goroutine.
//
// The output is the only record of progress: a line of it answers the input's line
// in the same place, and the pairs follow from the two.
package batch

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"

	"bora/internal/tools/progress"
	borav1 "bora/proto/bora/v1"
)

// Files are the paths of a job. Pairs may be empty.
type Files struct{ Input, Output, Pairs string }

// Totals count all of a job's lines, those of earlier runs included.
type Totals struct {
	Lines, Done, Resumed, Failed, Pairs int
	// Fallbacks were not ranked by the scorers, and Filtered had every candidate vetoed. Neither makes a pair.
	Fallbacks, Filtered int
	// FirstFailure is the error of the first line that has one.
	FirstFailure string
}

// Job is an opened input, with its output so far.
type Job struct {
	Totals
	// Mixed says that the input has both texts and chats. TRL reads one kind of pair
	// from a file, so each text's pair then has it as a user's message.
	Mixed bool

	files         Files
	input         *os.File
	output, pairs *ledger
	next          func() (item, error, bool)
	stop          func()
}

// Open checks the files, and passes the lines that an earlier run has answered.
func Open(files Files) (_ *Job, err error) {
	j := &Job{files: files, stop: func() {}}
	defer func() {
		if err != nil {
			err = errors.Join(err, j.Close())
		}
	}()
	if j.input, err = os.Open(files.Input); err != nil {
		return nil, err
	}
	if err := j.survey(); err != nil {
		return nil, fmt.Errorf("%s: %w", files.Input, err)
	}
	if j.output, err = openLedger(files.Output, `{"id":`, j.input); err != nil {
		return nil, err
	}
	if files.Pairs != "" {
		if j.pairs, err = openLedger(files.Pairs, `{"prompt":`, j.input, j.output.file); err != nil {
			return nil, err
		}
	}
	j.next, j.stop = iter.Pull2(readItems(j.input))
	return j, j.resume()
}

// survey reads the input through once, and rewinds it.
func (j *Job) survey() error {
	if stat, err := j.input.Stat(); err != nil || !stat.Mode().IsRegular() {
		return cmp.Or(err, errors.New("the input must be a regular file, since it is read twice"))
	}
	var texts, chats int
	for item, err := range readItems(j.input) {
		switch j.Lines++; {
		case err != nil:
			return err
		case item.fault != nil:
		case item.Text != nil:
			texts++
		default:
			chats++
		}
	}
	if j.Lines == 0 {
		return errors.New("it has no lines")
	}
	j.Mixed = texts > 0 && chats > 0
	_, err := j.input.Seek(0, io.SeekStart)
	return err
}

func (j *Job) resume() error {
	for {
		line, err := j.output.existing()
		if err != nil {
			return err
		}
		if line == nil {
			break
		}
		item, err, more := j.next()
		if err != nil {
			return err
		}
		earlier, ok := parseAnswer(line, item)
		if !more || !ok {
			return fmt.Errorf("line %d of %s does not answer the same line of %s: to start afresh, remove it or name another --output",
				j.Done+1, j.files.Output, j.files.Input)
		}
		if err := j.count(item, earlier); err != nil {
			return err
		}
	}
	j.Resumed = j.Done
	if j.pairs != nil {
		if extra, err := j.pairs.existing(); err != nil || extra != nil {
			return cmp.Or(err, j.foreignPair())
		}
	}
	return nil
}

func (j *Job) foreignPair() error {
	return fmt.Errorf("line %d of %s is not a pair of %s: remove the file to have it written again, or name another --pairs",
		j.Pairs+1, j.files.Pairs, j.files.Output)
}

// count follows an answer that is in the output, and sees that its pair is in the pairs.
func (j *Job) count(item item, a answer) error {
	j.Done++
	if a.reply == nil {
		j.Failed, j.FirstFailure = j.Failed+1, cmp.Or(j.FirstFailure, a.failure)
		return nil
	}
	if a.reply.GetRankingFallback() != "" {
		j.Fallbacks++
	}
	if a.filtered() {
		j.Filtered++
	}
	if j.pairs == nil {
		return nil
	}
	pair := pairLine(item, a.reply, j.Mixed)
	if pair == nil {
		return nil
	}
	earlier, err := j.pairs.existing()
	switch {
	case err == nil && earlier == nil:
		err = j.pairs.add(pair)
	case err == nil && !bytes.Equal(earlier, pair):
		err = j.foreignPair()
	}
	j.Pairs++
	return err
}

// Options say how a job's requests are sent.
type Options struct {
	Client borav1.InferenceClient
	// Model may be empty.
	Model string
	// Defaults are the settings of a line that does not give them.
	Defaults    *borav1.GenerationParams
	Concurrency int
	Progress    io.Writer
}

// backlog is the number of finished lines, for each request under way, that may
// wait for a slow one before them.
const backlog = 4

// Run answers the remaining lines. A bad line gets an error in the output; an error
// from Run means that the job has stopped, and can be resumed.
func (j *Job) Run(ctx context.Context, options Options) error {
	type outcome struct {
		item
		answer
		err error
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	meter := progress.Start(options.Progress, "lines", j.Done, j.Lines)
	defer meter.Stop()

	var pending []chan outcome
	requests := make(chan struct{}, options.Concurrency)
	for more := true; more || len(pending) > 0; {
		var start chan<- struct{}
		if more && len(pending) < backlog*options.Concurrency {
			start = requests
		}
		var oldest <-chan outcome
		if len(pending) > 0 {
			oldest = pending[0]
		}
		select {
		case start <- struct{}{}:
			next, err, ok := j.next()
			if more = ok; err != nil {
				return fmt.Errorf("%s: %w", j.files.Input, err)
			} else if !ok {
				continue
			}
			done := make(chan outcome, 1)
			pending = append(pending, done)
			go func() {
				a, err := options.ask(ctx, next)
				done <- outcome{next, a, err}
				<-requests
			}()
		case o := <-oldest:
			pending = pending[1:]
			if o.err != nil {
				return o.err
			}
			if err := j.record(o.item, o.answer); err != nil {
				return err
			}
			meter.Step()
		}
	}
	return nil
}

// record writes the output first, since a missing pair can be made from it.
func (j *Job) record(item item, a answer) error {
	line, err := a.line(item)
	if err == nil {
		err = j.output.add(line)
	}
	if err != nil {
		return err
	}
	return j.count(item, a)
}

// Close puts what was written on disk.
func (j *Job) Close() error {
	j.stop()
	if j.input != nil {
		j.input.Close()
	}
	return errors.Join(j.output.close(), j.pairs.close())
}
