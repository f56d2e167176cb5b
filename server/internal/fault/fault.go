// Package fault gives each failure its gRPC code and HTTP status, so that every
// protocol reports it alike. It is safe for concurrent use.
package fault

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"bora/internal/budget"
	"bora/internal/invalid"
	"bora/internal/predict"
	"bora/internal/registry/catalog"
)

// statusClientClosed is nginx's status for a client that hung up.
const statusClientClosed = 499

// Fault is a failure as the client is told of it.
type Fault struct {
	Code codes.Code
	// Status is the HTTP status.
	Status int
	// Field, unless empty, is the part of the request that is to blame.
	Field  string
	Reason string
	// Cause is what went wrong inside the server. It is logged, never sent.
	Cause error
}

func (f *Fault) Error() string {
	if f.Field == "" {
		return f.Reason
	}
	return f.Field + ": " + f.Reason
}

// Retriable reports whether the same request may succeed later, or on another replica.
func (f *Fault) Retriable() bool {
	return f.Status == http.StatusTooManyRequests || f.Status == http.StatusServiceUnavailable
}

// GRPCStatus makes a Fault a gRPC error.
func (f *Fault) GRPCStatus() *status.Status { return status.New(f.Code, f.Error()) }

// New returns a fault that blames no single field.
func New(code codes.Code, httpStatus int, format string, args ...any) *Fault {
	return &Fault{Code: code, Status: httpStatus, Reason: fmt.Sprintf(format, args...)}
}

// Invalid returns the fault for a bad value of field.
func Invalid(field, format string, args ...any) *Fault {
	return &Fault{Code: codes.InvalidArgument, Status: http.StatusBadRequest, Field: field, Reason: fmt.Sprintf(format, args...)}
}

// Unavailable returns the fault of a server that cannot take work now.
func Unavailable(reason string) *Fault {
	return New(codes.Unavailable, http.StatusServiceUnavailable, "%s", reason)
}

// Of classifies an error, which must not be nil.
func Of(err error) *Fault {
	if known, ok := errors.AsType[*Fault](err); ok {
		return known
	}
	if invalid, ok := errors.AsType[*invalid.Error](err); ok {
		return Invalid(invalid.Field, "%s", invalid.Reason)
	}
	switch {
	case errors.Is(err, predict.ErrOverloaded), errors.Is(err, budget.ErrExhausted), errors.Is(err, catalog.ErrFull):
		return New(codes.ResourceExhausted, http.StatusTooManyRequests, "%v", err)
	case errors.Is(err, predict.ErrUnavailable):
		return Unavailable(err.Error())
	case errors.Is(err, predict.ErrNoClassifier), errors.Is(err, predict.ErrNoGenerator):
		return New(codes.FailedPrecondition, http.StatusBadRequest, "%v", err)
	case errors.Is(err, context.DeadlineExceeded):
		return New(codes.DeadlineExceeded, http.StatusGatewayTimeout, "the request's deadline has passed")
	case errors.Is(err, context.Canceled):
		return New(codes.Canceled, statusClientClosed, "the client hung up")
	}
	internal := New(codes.Internal, http.StatusInternalServerError, "internal error; the server's log has the cause, under this request's id")
	internal.Cause = err
	return internal
}

// Spelling maps the gRPC interface's field names to a protocol's own.
type Spelling map[string]string

// Apply returns err with the fields that it names in the protocol's spelling.
func (s Spelling) Apply(err error) error {
	invalid, ok := errors.AsType[*invalid.Error](err)
	if !ok {
		return err
	}
	field, reason := invalid.Field, invalid.Reason
	// The longest start of the path that has a spelling decides.
	for end := len(field); end > 0; end = strings.LastIndexAny(field[:end], ".[") {
		if own, ok := s[field[:end]]; ok {
			field = own + field[end:]
			break
		}
	}
	for name, own := range s {
		// In a sentence, only a word with an underscore is surely a field's name. After a quote or in
		// a path it is the client's own, such as a schema's property.
		if strings.Contains(name, "_") {
			reason = strings.ReplaceAll(" "+reason, " "+name, " "+own)[1:]
		}
	}
	return Invalid(field, "%s", reason)
}

// Clip shortens a client's text to a size fit for a message or a log.
func Clip(text string) string {
	const limit = 80
	if len(text) > limit {
		text = text[:limit] + "…"
	}
	return strings.ToValidUTF8(text, "")
}
