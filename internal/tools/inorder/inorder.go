// Package inorder works on a sequence in parallel, and hands the results over in its order.
package inorder

import (
	"context"
	"iter"
	"sync"
)

// Backlog is the number of results, for each worker, that may wait for a slow one before them.
const Backlog = 4

// Map calls work for each item, in up to workers goroutines, and take for each result, in this
// one. The first error in that order ends it, and is returned once no work is running.
func Map[T, R any](ctx context.Context, items iter.Seq2[T, error], workers int, work func(context.Context, T) (R, error), take func(R) error) error {
	type outcome struct {
		result R
		err    error
	}
	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	next, stop := iter.Pull2(items)
	defer stop()

	var pending []chan outcome
	busy := make(chan struct{}, workers)
	for more := true; more || len(pending) > 0; {
		var start chan<- struct{}
		if more && len(pending) < Backlog*workers {
			start = busy
		}
		var oldest <-chan outcome
		if len(pending) > 0 {
			oldest = pending[0]
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case start <- struct{}{}:
			item, err, ok := next()
			if more = ok; err != nil {
				return err
			} else if !ok {
				continue
			}
			done := make(chan outcome, 1)
			pending = append(pending, done)
			running.Go(func() {
				result, err := work(ctx, item)
				done <- outcome{result, err}
				<-busy
			})
		case o := <-oldest:
			if pending = pending[1:]; o.err == nil {
				o.err = take(o.result)
			}
			if o.err != nil {
				return o.err
			}
		}
	}
	return nil
}
