package batch

import (
	"bytes"
	"encoding/json"
	"fmt"

	"bora/internal/tools/pairs"
)

// strayFinder looks for a line in a file of pairs that did not come from an output.
type strayFinder struct {
	path string
	next func() ([]byte, error)
	// pair is the first that no answer has matched yet, and number its line, or 0 once all are matched.
	number int
	pair   struct {
		pairs.Origin
		Chosen json.RawMessage `json:"chosen"`
	}
	err error
}

func newStrayFinder(file *ledger) *strayFinder {
	f := &strayFinder{path: file.path, next: file.lines()}
	f.advance()
	return f
}

func (f *strayFinder) advance() {
	var line []byte
	if line, f.err = f.next(); line == nil {
		f.number = 0
		return
	}
	f.number, f.pair.Checksum, f.pair.Chosen = f.number+1, "", nil
	// Decoding a line's thousands of ids would be most of a resumed run's time.
	if at := bytes.LastIndex(line, []byte(`"reply_crc32":`)); at >= 0 {
		line = append([]byte("{"), line[at:]...)
	}
	_ = json.Unmarshal(line, &f.pair) // A line that is no JSON matches no answer, and so is reported.
}

// pass takes the output's answers in order.
func (f *strayFinder) pass(a answer) {
	if f.number == 0 || a.reply == nil {
		return
	}
	own := f.pair.Checksum == checksum(a.line)
	if f.pair.Checksum == "" && a.run == nil {
		// Format 1 has only the reply, as a text or as a message.
		var text string
		var messages []struct{ Content string }
		own = json.Unmarshal(f.pair.Chosen, &text) == nil && text == a.reply.GetText() ||
			json.Unmarshal(f.pair.Chosen, &messages) == nil && len(messages) == 1 && messages[0].Content == a.reply.GetText()
	}
	if own {
		f.advance()
	}
}

func (f *strayFinder) result(output string) error {
	if f.err == nil && f.number > 0 {
		return fmt.Errorf("line %d of %s is not a pair of %s: remove the file to have it written again, or name another", f.number, f.path, output)
	}
	return f.err
}
