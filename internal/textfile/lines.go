package textfile

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/transform"
)

// maxLineBytes is far above any conversation that a server would accept.
const maxLineBytes = 16 << 20

// Line is a value with the number of the line that it came from.
type Line[T any] struct {
	Number int
	Value  T
}

// Lines yields the lines of a file that are not blank, without the space around
// them. Unlike Decode, it leaves bytes that are not text to the line that has them.
// It goes on after ErrLongLine, and ends after any other error.
func Lines(file io.Reader) iter.Seq2[Line[[]byte], error] {
	return lines(transform.NewReader(file, newDecoder()))
}

// ErrLongLine comes in place of a line that is too long to hold.
var ErrLongLine = fmt.Errorf("it is longer than %d MiB", maxLineBytes>>20)

func lines(text io.Reader) iter.Seq2[Line[[]byte], error] {
	return func(yield func(Line[[]byte], error) bool) {
		reader := bufio.NewReader(text)
		for number := 1; ; number++ {
			data, err := readLine(reader)
			if len(data) == 0 && err == nil {
				continue
			}
			if errors.Is(err, io.EOF) || !yield(Line[[]byte]{number, data}, err) {
				return
			}
			if errors.Is(err, ErrLongLine) {
				skipLine(reader)
			} else if err != nil {
				return
			}
		}
	}
}

// JSONLines yields the object on each line of decoded text that is not blank.
// Keys that T lacks are ignored. It ends after an error, which names its line.
func JSONLines[T any](text io.Reader) iter.Seq2[Line[T], error] {
	return func(yield func(Line[T], error) bool) {
		for raw, err := range lines(text) {
			line := Line[T]{Number: raw.Number}
			if err == nil {
				err = ParseObject(raw.Value, &line.Value)
			}
			// Decode's error has its line already.
			if err != nil && !errors.Is(err, errNotText) {
				err = fmt.Errorf("line %d: %w", line.Number, err)
			}
			if !yield(line, err) || err != nil {
				return
			}
		}
	}
}

// ParseObject reads one line of JSON Lines.
func ParseObject(line []byte, into any) error {
	switch {
	case !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0:
		return errNotText
	case !bytes.HasPrefix(line, []byte("{")):
		return errors.New("expected JSON Lines, with one whole {object} on each line")
	}
	return explain(json.Unmarshal(line, into))
}

// readLine returns a line without the space around it, or io.EOF after the last.
func readLine(reader *bufio.Reader) ([]byte, error) {
	var line []byte
	for len(line) <= maxLineBytes {
		part, err := reader.ReadSlice('\n')
		line = append(line, part...)
		if errors.Is(err, io.EOF) && len(line) > 0 {
			err = nil
		}
		if !errors.Is(err, bufio.ErrBufferFull) {
			// Files joined with cat keep a byte order mark at each seam.
			return bytes.Trim(line, " \t\n\ufeff"), err
		}
	}
	return nil, ErrLongLine
}

// skipLine leaves a failure for the next read to meet.
func skipLine(reader *bufio.Reader) {
	for {
		if _, err := reader.ReadSlice('\n'); !errors.Is(err, bufio.ErrBufferFull) {
			return
		}
	}
}

func explain(err error) error {
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return fmt.Errorf("%s cannot be a JSON %s", mismatch.Field, mismatch.Value)
	}
	if _, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Errorf("not one whole JSON object: %w", err)
	}
	return err
}

// LastWords picks from the log of a bora that has ended the error that it ended
// with, or else the last line.
func LastWords(log string) string {
	log = "\n" + strings.TrimSpace(log)
	if start := strings.LastIndex(log, "\nbora: "); start >= 0 {
		return log[start+len("\nbora: "):]
	}
	return cmp.Or(log[strings.LastIndexAny(log, "\r\n")+1:], "it said nothing")
}
