// Package textfile is the one place where users' bytes become text. It takes UTF-8,
// or UTF-16 with a byte order mark, and gives UTF-8 without the mark, in lines
// that end in LF. It also reads JSON Lines and logs. It keeps no state.
package textfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Decode streams a file's text. Reading fails at bytes that are not text, and names their line.
func Decode(file io.Reader) io.Reader {
	return transform.NewReader(file, transform.Chain(newDecoder(), &checker{}))
}

// DecodeBytes is Decode for bytes in memory.
func DecodeBytes(data []byte) ([]byte, error) {
	text, _, err := transform.Bytes(transform.Chain(newDecoder(), &checker{}), data)
	return text, err
}

// Read returns a file's text. Its errors name the file.
func Read(path string) ([]byte, error) { return ReadFirst(path, math.MaxInt64) }

// ReadFirst returns the first maxBytes of a file's text, less a character that they would cut.
func ReadFirst(path string, maxBytes int64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(Decode(file), maxBytes))
	if errors.Is(err, errNotText) {
		return nil, fmt.Errorf("%s: %w", path, err)
	} else if err != nil {
		return nil, err
	}
	if int64(len(text)) == maxBytes {
		text = bytes.TrimRight(text, replacement)
	}
	return text, RefuseLFSPointer(path, text)
}

// RefuseLFSPointer fails if content is what Git leaves in place of a large file that it has not fetched.
func RefuseLFSPointer(path string, content []byte) error {
	if bytes.HasPrefix(content, []byte("version https://git-lfs")) {
		return fmt.Errorf("%s is a Git LFS pointer, not the file itself: run `git lfs pull` in its folder", path)
	}
	return nil
}

const replacement = string(utf8.RuneError)

// decoder is x/text's, with line ends made LF. What is not text leaves it as invalid UTF-8.
type decoder struct {
	transform.Transformer
	afterCR bool
}

func newDecoder() *decoder { return &decoder{Transformer: unicode.BOMOverride(transform.Nop)} }

func (d *decoder) Transform(dst, src []byte, atEOF bool) (written, read int, err error) {
	written, read, err = d.Transformer.Transform(dst, src, atEOF)
	text := dst[:written]
	// x/text has no strict mode: it writes U+FFFD for broken UTF-16, and reports nothing.
	if made := count(text, replacement); made > 0 && made > count(src[:read], replacement, "\xfd\xff", "\xff\xfd") {
		copy(text, bytes.ReplaceAll(text, []byte(replacement), []byte("\xff\xff\xff")))
	}
	// A lone CR ends a line too, as in a spreadsheet's "Macintosh" CSV.
	kept := text[:0]
	for _, b := range text {
		if b == '\r' {
			kept = append(kept, '\n')
		} else if b != '\n' || !d.afterCR {
			kept = append(kept, b)
		}
		d.afterCR = b == '\r'
	}
	return len(kept), read, err
}

func count(data []byte, spellings ...string) (total int) {
	for _, spelling := range spellings {
		total += bytes.Count(data, []byte(spelling))
	}
	return total
}

var errNotText = errors.New("it is not UTF-8 text, nor UTF-16 with a byte order mark: save it as UTF-8")

// checker stops at invalid UTF-8, and at a NUL, of which UTF-32 and UTF-16 without a mark are full.
type checker struct {
	transform.NopResetter
	lineEnds int
}

func (c *checker) Transform(dst, src []byte, atEOF bool) (written, read int, err error) {
	written, _, err = encoding.UTF8Validator.Transform(dst, src, atEOF)
	text, _, hasNUL := bytes.Cut(dst[:written], []byte{0})
	c.lineEnds += count(text, "\n")
	if hasNUL || errors.Is(err, encoding.ErrInvalidUTF8) {
		err = fmt.Errorf("line %d: %w", c.lineEnds+1, errNotText)
	}
	return len(text), len(text), err
}
