package textfile

import (
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"golang.org/x/text/encoding/unicode"
)

func utf16(order unicode.Endianness, mark unicode.BOMPolicy, text string) string {
	wide, err := unicode.UTF16(order, mark).NewEncoder().String(text)
	if err != nil {
		panic(err)
	}
	return wide
}

func windows(text string) string {
	return utf16(unicode.LittleEndian, unicode.UseBOM, strings.ReplaceAll(text, "\n", "\r\n"))
}

// eachWay decodes a file whole, and as a stream that cuts every character.
func eachWay(file string, check func(text []byte, err error)) {
	check(DecodeBytes([]byte(file)))
	check(io.ReadAll(Decode(iotest.OneByteReader(strings.NewReader(file)))))
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	// U+FFFD is text where the file itself has it.
	for _, clean := range []string{"", "a", strings.Repeat("café 😀 \ufffd 日本語\n\n", 999)} {
		for name, file := range map[string]string{
			"clean":      clean,
			"marked":     "\ufeff" + clean,
			"CRLF":       strings.ReplaceAll(clean, "\n", "\r\n"),
			"CR":         strings.ReplaceAll(clean, "\n", "\r"),
			"PowerShell": windows(clean),
			"big-endian": utf16(unicode.BigEndian, unicode.UseBOM, clean),
		} {
			eachWay(file, func(text []byte, err error) {
				if string(text) != clean || err != nil {
					t.Errorf("%s: got %.40q, %v", name, text, err)
				}
			})
		}
	}
}

func TestWhatIsNotTextIsRefusedWithItsLine(t *testing.T) {
	for file, line := range map[string]string{
		"a\r\ncaf\xe9\r\n":                                   "line 2",
		"\ufeffa\ncaf\xe9\n":                                 "line 2",
		strings.Repeat("a\n", 9999) + "é"[:1]:                "line 10000",
		utf16(unicode.LittleEndian, unicode.IgnoreBOM, "ab"): "line 1",
		"\xff\xfe\x00\x00a\x00\x00\x00":                      "line 1", // UTF-32
		windows("a\n") + "b":                                 "line 2", // half a unit
		windows("a\n") + "\x3d\xd8b\x00":                     "line 2", // half an emoji
	} {
		eachWay(file, func(_ []byte, err error) {
			if err == nil || !strings.HasPrefix(err.Error(), line+": it is not UTF-8") {
				t.Errorf("%.40q: got %v", file, err)
			}
		})
	}
}

func TestLinesGoOnAfterOneThatIsNotText(t *testing.T) {
	for _, file := range []string{"{}\n{\"\xe9\": 1}\n{}", windows("{}\n{\"") + "\x3d\xd8" + windows("\": 1}\n{}")[2:]} {
		var faults []error
		for line, err := range Lines(strings.NewReader(file)) {
			if err != nil {
				t.Fatal(err)
			}
			faults = append(faults, ParseObject(line.Value, &struct{}{}))
		}
		if !slices.Equal(faults, []error{nil, errNotText, nil}) {
			t.Errorf("%q: got %v", file, faults)
		}
	}
}
