// Package battles reads the files in which a chat product reports its users'
// choices. It keeps no state.
package battles

import (
	"bufio"
	"bytes"
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"math"
	"regexp"
	"slices"
	"strings"

	"bora/internal/textfile"
)

// Battle is a user's choice between the replies of two submissions.
type Battle struct {
	ID, Winner, Loser string
	// Tie makes it half a win for each, whichever is named first.
	Tie bool
	// Line is where its file has it.
	Line int
}

// Result is the same words for the same outcome.
func (b Battle) Result() string {
	if b.Tie {
		return min(b.Winner, b.Loser) + " tied with " + max(b.Winner, b.Loser)
	}
	return b.Winner + " beat " + b.Loser
}

// Read yields the battles of a JSON Lines or CSV file. It ends after an error,
// which names its line.
func Read(file io.Reader) iter.Seq2[Battle, error] {
	return func(yield func(Battle, error) bool) {
		text := bufio.NewReaderSize(textfile.Decode(file), 64<<10)
		start, err := text.Peek(text.Size())
		if err != nil && !errors.Is(err, io.EOF) {
			yield(Battle{}, err)
			return
		}
		var all iter.Seq2[Battle, error]
		if first := bytes.TrimSpace(start); len(first) == 0 || first[0] == '{' || first[0] == '[' {
			all = readJSONLines(text)
		} else {
			all = readCSV(text, start)
		}
		for battle, err := range all {
			if !yield(battle, err) || err != nil {
				return
			}
		}
	}
}

// A spreadsheet rounds a long number to this form, which makes different ids equal.
var roundedNumber = regexp.MustCompile(`^\d[.,]\d+[eE]\+\d+$`)

// A spreadsheet or a data frame writes a whole number so. Three zeros may be a thousand.
var floatedNumber = regexp.MustCompile(`^(-?\d+)[.,]00?$`)

func wholeNumber(text string) string {
	if !strings.HasSuffix(text, "0") || !strings.ContainsAny(text, ".,") {
		return text // It saves most of the time that reading a row takes.
	}
	return floatedNumber.ReplaceAllString(text, "$1")
}

// required is in the order of requiredColumns.
func (b *Battle) required() [3]*string { return [3]*string{&b.ID, &b.Winner, &b.Loser} }

func (b *Battle) tidy() error {
	for i, field := range b.required() {
		if *field = strings.TrimSpace(*field); *field == "" {
			return fmt.Errorf("%s is missing", requiredColumns[i])
		}
	}
	if b.Winner == b.Loser {
		return fmt.Errorf("%q is both winner and loser", b.Winner)
	}
	if roundedNumber.MatchString(b.ID) {
		return fmt.Errorf("the id %s looks like a rounded number: export ids as text", b.ID)
	}
	b.ID = wholeNumber(b.ID)
	return nil
}

func readJSONLines(text io.Reader) iter.Seq2[Battle, error] {
	return func(yield func(Battle, error) bool) {
		rows := jsonRows{columns: map[string]column{}}
		for line, err := range textfile.JSONLines[map[string]json.RawMessage](text) {
			if err != nil {
				yield(Battle{}, err)
				return
			}
			rows.cells = rows.cells[:0]
			if err := rows.add(line.Value, 0); err != nil {
				yield(Battle{}, fmt.Errorf("line %d: %w", line.Number, err))
				return
			}
			if !yield(newBattle(rows.cells, line.Number)) {
				return
			}
		}
	}
}

// jsonRows makes cells of objects' values, so that 7 and "7" are one value, as in CSV.
type jsonRows struct {
	columns map[string]column
	cells   []cell
}

// maxDepth is how deep within an object an outcome is looked for.
const maxDepth = 3

// add takes valid JSON.
func (r *jsonRows) add(object map[string]json.RawMessage, depth int) error {
	for key, value := range object {
		named, known := r.columns[key]
		if !known {
			named = newColumn(key)
			r.columns[key] = named
		}
		// The id of a user or a chat within it is not the battle's.
		if depth > 0 && named.role <= loserColumn {
			named.role = otherColumn
		}
		c, isText := cell{named, string(value)}, value[0] == '"'
		switch {
		case c.value == "null":
			continue
		case isText && !strings.Contains(c.value, `\`):
			c.value = c.value[1 : len(value)-1]
		case isText:
			var text string
			_ = json.Unmarshal(value, &text)
			c.value = text
		case c.role <= loserColumn && (c.role != idColumn || math.IsNaN(asNumber(c.value))):
			return fmt.Errorf("%s is %.40s; it must be text", c.name, c.value)
		case value[0] == '{' && depth < maxDepth:
			var inner map[string]json.RawMessage
			_ = json.Unmarshal(value, &inner)
			_ = r.add(inner, depth+1) // Only the required keys can be at fault.
		}
		if c.role <= loserColumn && slices.ContainsFunc(r.cells, func(other cell) bool { return other.role == c.role }) {
			return fmt.Errorf("two keys are named %s", c.name)
		}
		r.cells = append(r.cells, c)
	}
	return nil
}

func isHeader(row []string) bool {
	for required := range role(len(requiredColumns)) {
		if !slices.ContainsFunc(row, func(name string) bool { return requiredRole(name) == required }) {
			return false
		}
	}
	return true
}

// findHeader returns the separator with which a line of start is the header, and
// that line's offset. What a spreadsheet has above it is a title.
func findHeader(start []byte) (separator rune, offset int, found bool) {
	for line := range bytes.Lines(start) {
		for _, separator := range ",;\t|" {
			if isHeader(strings.Split(strings.TrimSuffix(string(line), "\n"), string(separator))) {
				return separator, offset, true
			}
		}
		offset += len(line)
	}
	return 0, 0, false
}

func readCSV(text *bufio.Reader, start []byte) iter.Seq2[Battle, error] {
	return func(yield func(Battle, error) bool) {
		separator, offset, found := findHeader(start)
		if !found {
			yield(Battle{}, errors.New("expected JSON Lines, or CSV with a header line that names id, winner and loser"))
			return
		}
		// Blank lines in place of the title keep the line numbers right.
		title := bytes.Repeat([]byte("\n"), bytes.Count(start[:offset], []byte("\n")))
		_, _ = text.Discard(offset) // it is all in the buffer
		rows := csv.NewReader(io.MultiReader(bytes.NewReader(title), text))
		rows.Comma, rows.FieldsPerRecord, rows.TrimLeadingSpace = separator, -1, separator != '\t'
		rows.ReuseRecord = true
		var columns []column
		var cells []cell
		for {
			row, err := rows.Read()
			if err != nil {
				if !errors.Is(err, io.EOF) {
					yield(Battle{}, err)
				}
				return
			}
			line, _ := rows.FieldPos(0)
			// Files joined with cat repeat their header.
			if isHeader(row) {
				if columns, err = readHeader(row, line); err != nil {
					yield(Battle{}, err)
					return
				}
			} else if slices.ContainsFunc(row, func(value string) bool { return strings.TrimSpace(value) != "" }) {
				for len(columns) < len(row) {
					columns = append(columns, newColumn(""))
				}
				cells = cells[:0]
				for i, value := range row {
					cells = append(cells, cell{columns[i], value})
				}
				if !yield(newBattle(cells, line)) {
					return
				}
			}
		}
	}
}

func readHeader(row []string, line int) (columns []column, err error) {
	for _, name := range row {
		c := newColumn(name)
		if c.role <= loserColumn && slices.Contains(columns, c) {
			return nil, fmt.Errorf("line %d: two columns are named %s", line, c.name)
		}
		columns = append(columns, c)
	}
	return columns, nil
}
