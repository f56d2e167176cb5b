package web

import (
	"context"
	"io"
	"net/http"
	"strconv"

	"google.golang.org/grpc/codes"

	"bora/server/internal/decode"
	"bora/server/internal/fault"
	"bora/server/internal/gate"
)

// Exchange is an HTTP request and its reply.
type Exchange struct {
	Request *http.Request
	Call    *gate.Call
	// Placeholder is the part of the path that the route left open.
	Placeholder string
	// ErrorBody is the route's, unless the handler has more to say of its failure.
	ErrorBody func(*fault.Fault) any

	writer *writer
	// streaming is set by the first event.
	streaming bool
	// events keeps its buffer from one event to the next.
	events jsonWriter
}

// Context ends when the client hangs up.
func (x *Exchange) Context() context.Context { return x.Request.Context() }

// Header is the reply's.
func (x *Exchange) Header() http.Header { return x.writer.Header() }

// Body returns the whole request, which has arrived already.
func (x *Exchange) Body() ([]byte, error) {
	if encoding := x.Request.Header.Get("Content-Encoding"); encoding != "" && encoding != "identity" {
		return nil, fault.New(codes.InvalidArgument, http.StatusUnsupportedMediaType,
			"Content-Encoding %q is not supported: send the body uncompressed", fault.Clip(encoding))
	}
	body := make([]byte, x.Request.ContentLength)
	_, err := io.ReadFull(x.Request.Body, body)
	return body, err
}

// Text returns the request's body as UTF-8.
func (x *Exchange) Text() ([]byte, error) {
	body, err := x.Body()
	if err != nil {
		return nil, err
	}
	return decode.Text(body)
}

// Decode hands the request's JSON object to read. See DecodeBytes.
func (x *Exchange) Decode(read func(*decode.Object)) error {
	body, err := x.Body()
	if err != nil {
		return err
	}
	return x.DecodeBytes(body, read)
}

// DecodeBytes hands a JSON object to read, and returns the first fault in it.
// A field that neither read nor any other server knows passes, and is logged once.
func (x *Exchange) DecodeBytes(data []byte, read func(*decode.Object)) error {
	unknown, err := decode.Document(data, read)
	x.Call.Ignored(unknown)
	return err
}

// Reply sends a whole body, with status 200.
func (x *Exchange) Reply(contentType string, body []byte) error {
	return x.reply(http.StatusOK, contentType, body)
}

func (x *Exchange) reply(status int, contentType string, body []byte) error {
	x.Header().Set("Content-Type", contentType)
	x.Header().Set("Content-Length", strconv.Itoa(len(body)))
	x.writer.WriteHeader(status)
	_, err := x.writer.Write(body)
	return err
}

// JSON sends value, with status 200.
func (x *Exchange) JSON(value any) error {
	w := jsonWriter{spill: func(piece []byte) error {
		x.Header().Set("Content-Type", "application/json")
		_, err := x.writer.Write(piece)
		return err
	}}
	if w.value(value); w.err == nil && !x.writer.wrote {
		return x.Reply("application/json", w.Bytes())
	}
	w.flush()
	return w.err
}

// Event sends value as a server-sent event. The first one sends status 200, so a
// failure before it still gets its own status.
func (x *Exchange) Event(value any) error {
	return x.event(func(w *jsonWriter) { w.value(value) })
}

// RawEvent sends one line as a server-sent event.
func (x *Exchange) RawEvent(line []byte) error {
	return x.event(func(w *jsonWriter) { w.Write(line) })
}

func (x *Exchange) event(write func(*jsonWriter)) error {
	w := &x.events
	w.spill, w.err = x.stream, nil
	w.WriteString("data: ")
	write(w)
	w.WriteString("\n\n")
	if w.flush(); w.err != nil {
		return w.err
	}
	x.writer.Flush()
	return x.writer.err
}

func (x *Exchange) stream(piece []byte) error {
	if !x.streaming {
		x.streaming = true
		x.Header().Set("Content-Type", "text/event-stream")
		x.Header().Set("Cache-Control", "no-cache")
		// Without this, nginx holds a stream back until it ends.
		x.Header().Set("X-Accel-Buffering", "no")
	}
	_, err := x.writer.Write(piece)
	return err
}

// fail tells the client, as far as it still listens.
func (x *Exchange) fail(failure *fault.Fault) {
	var shaped any = map[string]string{"error": failure.Error()}
	if x.ErrorBody != nil {
		shaped = x.ErrorBody(failure)
	}
	// Strings always encode.
	body, _ := Marshal(shaped)
	switch {
	case x.streaming:
		_ = x.RawEvent(body)
	case !x.writer.wrote:
		status := failure.Status
		switch {
		case failure.Retriable():
			x.Header().Set("Retry-After", "1")
			status = retriableStatus(x.Header(), x.Request, status)
		case failure.Status == http.StatusUnauthorized:
			x.Header().Set("WWW-Authenticate", "Bearer")
		}
		_ = x.reply(status, "application/json", body)
	}
}
