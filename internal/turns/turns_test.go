package turns

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"bora/internal/budget"
	"bora/internal/grammar/quota"
)

// lasting is work that polls each millisecond, and calls done once it has had so many.
func lasting(milliseconds int, done func()) func(context.Context) error {
	return func(ctx context.Context) error {
		for range milliseconds {
			if err := ctx.Err(); err != nil {
				return err
			}
			time.Sleep(time.Millisecond)
		}
		done()
		return nil
	}
}

func TestSlowCompilationsTakeTurnsAndLetQuickOnesPass(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const slow = 10
		all, memory, began := newQueues(1), budget.New(1<<30), time.Now()
		var group sync.WaitGroup
		for range slow {
			group.Go(func() {
				ctx, account := memory.Open(t.Context())
				defer account.Close()
				err := all.run(ctx, lasting(1000, func() {
					if held := memory.Held(); held != 2*quota.MaxBytes {
						t.Errorf("%d bytes are held, which is not one compilation's", held)
					}
				}))
				if err != nil {
					t.Error(err)
				}
			})
		}
		synctest.Wait()
		if err := all.run(t.Context(), lasting(1, func() {})); err != nil || time.Since(began) > (2*slow+1)*time.Millisecond {
			t.Errorf("a quick one ended after %v, with %v", time.Since(began), err)
		}
		// The first never waits, so it does no work twice.
		if group.Wait(); time.Since(began) != slow*time.Second {
			t.Errorf("all ended after %v", time.Since(began))
		}
	})
}

func TestACompilationThatFailsGivesBackItsSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		all, memory, work := newQueues(1), budget.New(quota.MaxBytes), lasting(100, func() {})
		other, _ := memory.Open(t.Context())
		if err := budget.Take(other, quota.MaxBytes); err != nil {
			t.Fatal(err)
		}
		crowded, _ := memory.Open(t.Context())
		if err := all.run(crowded, work); !errors.Is(err, budget.ErrExhausted) {
			t.Errorf("without memory: got %v", err)
		}
		impatient, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
		defer cancel()
		if err := all.run(impatient, work); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("past the deadline: got %v", err)
		}
		if err := all.run(t.Context(), work); err != nil {
			t.Errorf("afterwards: got %v", err)
		}
	})
}
