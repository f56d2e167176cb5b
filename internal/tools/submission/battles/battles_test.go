package battles

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

const (
	plainCSV  = "id,winner,loser\n1,a,b\nx2,b,a\n"
	plainJSON = `{"id": 1, "winner": "a", "loser": "b"}` + "\n" + `{"id": "x2", "winner": "b", "loser": "a", "user": 7}`
)

func readAll(text string) (all []Battle, err error) {
	for battle, err := range Read(strings.NewReader(text)) {
		if err != nil {
			return nil, err
		}
		battle.Line = 0
		all = append(all, battle)
	}
	return all, nil
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(plainCSV, ",", "\t"))
	for name, text := range map[string]string{
		"CSV":               plainCSV,
		"JSON Lines":        plainJSON,
		"BOM and CRLF":      "\ufeff" + strings.ReplaceAll(plainJSON, "\n", "\r\n\r\n"),
		"CR":                strings.ReplaceAll(plainCSV, "\n", ",other\r"),
		"a float id":        strings.Replace(plainJSON, "1", "1.0", 1),
		"float ids in CSV":  strings.Replace(plainCSV, "1", "1.0", 1),
		"a decimal comma":   "id;winner;loser\n1,00;a;b\nx2;b;a",
		"no ties":           "id,winner,loser,tie\n1,a,b,FALSE\nx2,b,a",
		"UTF-16 with tabs":  utf16,
		"a title":           "Battles, \"May\n\n" + strings.ReplaceAll(plainCSV, ",", ";") + ";;\n",
		"other columns":     "when, \"Loser\", ID, Winner \n\"May 1, 2026\", b, 1, a\n, a, x2, b,\n",
		"two files, joined": "id,winner,loser\n1,a,b\n\ufeffloser,winner,id\na,b,x2",
	} {
		got, err := readAll(text)
		if want := []Battle{{ID: "1", Winner: "a", Loser: "b"}, {ID: "x2", Winner: "b", Loser: "a"}}; err != nil || !slices.Equal(got, want) {
			t.Errorf("%s: got %v, error %v", name, got, err)
		}
	}
}

func TestTies(t *testing.T) {
	for _, text := range []string{
		`{"id": 1, "winner": "a", "loser": "b", "tie": true}`,
		`{"id": 1, "winner": "a", "loser": "b", "tie": 1.0}`,
		`{"ID": "1", "Winner": "\u0061", "loser": "b", "meta": {"id": 7, "draw": true}}`,
		"Tie,id,winner,loser\nTRUE,1,a,b",
		"id,winner,loser,tie\n1.0,a,b,1.0",
	} {
		if got, err := readAll(text); err != nil || !slices.Equal(got, []Battle{{ID: "1", Winner: "a", Loser: "b", Tie: true}}) {
			t.Errorf("%s: got %v, error %v", text, got, err)
		}
	}
}

func TestNoColumnWithTheOutcomeIsIgnored(t *testing.T) {
	const tie, win = "a tied with b", "a beat b"
	for _, c := range []struct{ columns, values, want string }{
		{"draw", "true", tie}, {"draw", "false", win}, {"is_tie", "1", tie}, {"tied", "yes", tie}, {"tied", "", win},
		{"isDraw", "TRUE", tie}, {"Is a tie?", "true", tie}, {"winner_tie", "1", tie}, {"istie", "1", tie}, {"draw", "draw", tie},
		{"tie,both_bad", "false,true", tie}, {"tie,draw", "true,true", tie},
		{"result", "Draw", tie}, {"outcome", "tie (bothbad)", tie}, {"result", "win", win}, {"verdict", "a", win}, {"score", "0.5", tie}, {"score", "1E+00", win},
		{"winner_score,loser_score", "2,1", win}, {"count", "1", win}, {"prompt,tier,drawing", "draw a cat,2,x", win},
		{"topic,tie", "draw,false", win}, {"tie_reason,tie", "same,true", tie},
		{"draw", "maybe", `draw is "maybe"`},
		{"tie,draw", "false,true", "draw says that it is a tie, and tie that it is not"},
		{"result", "loss", `result is "loss"`},
		{"no_tie", "false", `"no_tie" is "false", which may mean a tie`},
		{"kind", "tie", `"kind" is "tie", which may mean a tie`},
		{"winner_score,loser_score", "1,1", "no more points"},
		{"count", "7", "a row is one battle"},
	} {
		object := map[string]string{"id": "1", "winner": "a", "loser": "b"}
		for i, name := range strings.Split(c.columns, ",") {
			object[name] = strings.Split(c.values, ",")[i]
		}
		line, _ := json.Marshal(object)
		for _, text := range []string{"id,winner,loser," + c.columns + "\n1,a,b," + c.values, string(line)} {
			all, err := readAll(text)
			if err == nil && all[0].Result() != c.want || err != nil && !strings.Contains(err.Error(), c.want) {
				t.Errorf("%s: got %v, error %v; want %s", text, all, err, c.want)
			}
		}
	}
}

func TestFaultsAreNamed(t *testing.T) {
	for text, want := range map[string]string{
		"1,a,b\n":                             "header line",
		"title\r\n" + plainCSV + "3,a\n":      "line 5: loser is missing",
		plainCSV + "3,a,a\n":                  `line 4: "a" is both`,
		plainCSV + "1.23E+11,a,b\n":           "rounded number",
		plainCSV + "\"3,a,b\n":                "line 4",
		plainCSV + "caf\xe9,a,b\n":            "UTF-8",
		"id,winner,loser,tie\n1,a,b,maybe":    `line 2: tie is "maybe"`,
		"id,winner,loser\n1,a,b,draw":         "may mean a tie",
		`{"id": 1, "ID": 2}`:                  "two keys are named id",
		"id,winner,loser,ID\n":                "two columns are named id",
		"[" + plainJSON + "]":                 "line 1: expected JSON Lines",
		plainJSON + "\n{\"id\": 3":            "line 3: not one whole JSON object",
		`{"winner": "a", "loser": "b"}`:       "line 1: id is missing",
		`{"id": 1, "winner": 5}`:              "winner is 5; it must be text",
		"{" + strings.Repeat(" ", 17<<20)[1:]: "longer than 16 MiB",
	} {
		if _, err := readAll(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60q: got %v, want %q", text, err, want)
		}
	}
}

func FuzzRead(f *testing.F) {
	f.Add(plainCSV)
	f.Add(plainJSON)
	f.Add("title\n\"id\";winner;loser\n1;a;b")
	f.Fuzz(func(t *testing.T, text string) {
		all, _ := readAll(text)
		for _, b := range all {
			if b.ID == "" || b.Winner == "" || b.Loser == "" || b.Winner == b.Loser {
				t.Errorf("accepted %+v", b)
			}
		}
	})
}
