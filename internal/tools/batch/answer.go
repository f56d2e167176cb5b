package batch

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"bora/internal/predict"
	"bora/internal/tools/client"
	borav1 "bora/proto/bora/v1"
)

const (
	// maxRequestBytes is the server's limit. It refuses more with the code of a full queue, which is retried.
	maxRequestBytes = 4 << 20
	// patience is how long a server may be away or overloaded before the job stops.
	patience = 2 * time.Minute
)

// answer is a line of the output: a reply, or else why there is none.
type answer struct {
	reply   *borav1.PredictResponse
	failure string
}

// filtered says that every candidate was vetoed, since the first is the best.
func (a answer) filtered() bool {
	candidates := a.reply.GetCandidates()
	return len(candidates) > 0 && candidates[0].GetFinishReason() == predict.FinishFiltered
}

// ask returns an error only for what is no fault of the line.
func (o *Options) ask(ctx context.Context, i item) (answer, error) {
	failed := func(reason any) (answer, error) {
		return answer{failure: fmt.Sprintf("line %d: %v", i.number, reason)}, nil
	}
	request, err := i.request(o.Model, o.Defaults)
	if err != nil {
		return failed(err)
	}
	if proto.Size(request) > maxRequestBytes {
		return failed(fmt.Sprintf("the request is over the server's limit of %d MiB", maxRequestBytes>>20))
	}
	reply, err := backoff.Retry(ctx, func() (*borav1.PredictResponse, error) {
		reply, err := o.Client.Predict(ctx, request)
		if code := status.Code(err); code != codes.Unavailable && code != codes.ResourceExhausted {
			err = backoff.Permanent(err)
		}
		return reply, err
	}, backoff.WithMaxElapsedTime(patience))
	switch failure := status.Convert(err); failure.Code() {
	case codes.OK:
		return answer{reply: reply}, nil
	case codes.InvalidArgument, codes.Internal:
		return failed(failure.Message())
	default:
		return answer{}, fmt.Errorf("%s (%s)", failure.Message(), failure.Code())
	}
}

// heading is what a line of the output has beside the reply's fields.
type heading struct {
	ID       *json.RawMessage `json:"id"`
	Checksum string           `json:"input_crc32"`
	Error    string           `json:"error,omitempty"`
	Filtered bool             `json:"filtered,omitempty"`
}

func (a answer) line(i item) ([]byte, error) {
	line, err := client.JSONLine(heading{i.ID, i.checksum, a.failure, a.filtered()})
	if err != nil || a.reply == nil {
		return line, err
	}
	fields, err := client.ReplyJSON(a.reply)
	if err != nil {
		return nil, err
	}
	return slices.Concat(bytes.TrimSuffix(line, []byte("}\n")), []byte(","), fields[1:]), nil
}

// parseAnswer reads an earlier run's line, and reports whether it answers an item.
// A line that failed may have been mended since.
func parseAnswer(line []byte, i item) (answer, bool) {
	var h heading
	if json.Unmarshal(line, &h) != nil || h.Checksum == "" {
		return answer{}, false
	}
	if h.Error != "" {
		return answer{failure: h.Error}, true
	}
	reply := &borav1.PredictResponse{}
	err := protojson.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(line, reply)
	return answer{reply: reply}, err == nil && h.Checksum == i.checksum
}
