package web

import (
	"net/http"
	"os"
	"time"
)

// watchdog ends a write that takes too long. It sets a deadline only then, since on HTTP/2
// each setting is a message to the connection's goroutine, and a stream writes for every token.
type watchdog struct {
	timer *time.Timer
	// fired is closed once the timer has finished with the response.
	fired chan struct{}
}

// watch runs write. After an error it must not be called again.
func (d *watchdog) watch(control *http.ResponseController, timeout time.Duration, write func() error) error {
	if d.timer == nil {
		d.fired = make(chan struct{})
		d.timer = time.AfterFunc(timeout, func() {
			// This fails only on a closed connection, where the write fails too.
			_ = control.SetWriteDeadline(time.Unix(1, 0))
			close(d.fired)
		})
	} else {
		d.timer.Reset(timeout)
	}
	err := write()
	if d.timer.Stop() {
		return err
	}
	<-d.fired
	return os.ErrDeadlineExceeded
}
