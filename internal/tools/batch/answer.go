package batch

import (
	"bytes"
	"encoding/json"
	"slices"

	"google.golang.org/protobuf/encoding/protojson"

	"bora/internal/predict"
	"bora/internal/tools/client"
	borav1 "bora/proto/bora/v1"
)

const outputOpening = `{"id":`

// answer is a line of the output: a reply, or else why there is none.
type answer struct {
	reply   *borav1.PredictResponse
	failure string
	// run is nil for a failure, and in format 1.
	run  *identity
	line []byte
}

// filtered says that every candidate was vetoed, since the first is the best.
func (a answer) filtered() bool {
	candidates := a.reply.GetCandidates()
	return len(candidates) > 0 && candidates[0].GetFinishReason() == predict.FinishFiltered
}

// heading is what a line of the output has beside the reply's fields.
type heading struct {
	ID       json.RawMessage `json:"id"`
	Checksum string          `json:"input_crc32"`
	Error    string          `json:"error,omitempty"`
	Filtered bool            `json:"filtered,omitempty"`
	Run      *identity       `json:"run,omitempty"`
}

// written fills in the line.
func (a answer) written(id json.RawMessage, i item) (_ answer, err error) {
	if a.line, err = client.JSONLine(heading{id, i.checksum, a.failure, a.filtered(), a.run}); err != nil || a.reply == nil {
		return a, err
	}
	fields, err := client.ReplyJSON(a.reply)
	if err == nil {
		a.line = slices.Concat(bytes.TrimSuffix(a.line, []byte("}\n")), []byte(","), fields[1:])
	}
	return a, err
}

// parseAnswer reads an earlier run's line, and reports whether it answers an item.
// An error counts for any item, since the user may have corrected that line of the input.
func parseAnswer(line []byte, i item) (answer, bool) {
	var h heading
	if json.Unmarshal(line, &h) != nil || h.Checksum == "" {
		return answer{}, false
	}
	if h.Error != "" {
		return answer{failure: h.Error, line: line}, true
	}
	reply := &borav1.PredictResponse{}
	err := protojson.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(line, reply)
	return answer{reply: reply, run: h.Run, line: line}, err == nil && h.Checksum == i.checksum
}
