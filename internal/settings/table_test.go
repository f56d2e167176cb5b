package settings

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"bora/sampler"
)

var update = flag.Bool("update", false, "rewrite the table of settings in docs/configuration.md")

func docsTable() string {
	table := "| Setting | Default | Range | Meaning | Also called |\n|---|---|---|---|---|\n"
	for _, s := range Table {
		standard, bounds, aliases := cmp.Or(s.Unset, "none"), s.Range, ""
		if s.Default != "" {
			standard = "`" + s.Default + "`"
		}
		if s.IsList() {
			bounds = fmt.Sprint(s.Entries, " entries")
		}
		if s.Bytes > 0 {
			bounds += fmt.Sprint(" of ", s.Bytes, " bytes")
		}
		if len(s.Aliases) > 0 {
			aliases = "`" + strings.Join(s.Aliases, "`, `") + "`"
		}
		table += fmt.Sprintf("| `%s` | %s | %s | %s | %s |\n", s.Name, standard, bounds, s.Help, aliases)
	}
	return table
}

func TestTheDocsTableIsCurrent(t *testing.T) {
	const path = "../../docs/configuration.md"
	page, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	table := regexp.MustCompile(`\| Setting \| Default .*\n(\|.*\n)+`)
	if *update {
		if err := os.WriteFile(path, table.ReplaceAllLiteral(page, []byte(docsTable())), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if string(table.Find(page)) != docsTable() {
		t.Error("the table is stale: run go test ./internal/settings -run DocsTable -update")
	}
}

func TestTheTableIsWellFormed(t *testing.T) {
	if err := BuiltIn().Validate(); err != nil {
		t.Error(err)
	}
	ranges := regexp.MustCompile(`^(-?[\d.]+ (to [\d.]+|or more)|above 0)$`)
	named := map[string]Setting{}
	for _, s := range Table {
		if s.Kind == "" || s.Help == "" || ranges.MatchString(s.Range) != (s.Kind == Number || s.Kind == Whole) ||
			s.IsList() != (s.Entries > 0) || (s.Kind == Texts) != (s.Bytes > 0) {
			t.Errorf("a tag is missing or misspelt: %+v", s)
		}
		for _, name := range append([]string{s.Name}, s.Aliases...) {
			if _, taken := named[name]; taken {
				t.Errorf("two settings are called %s", name)
			}
			named[name] = s
		}
	}
	dry := named["dry_sequence_breakers"]
	if named["best_of"].High != MaxBestOf || named["logprobs"].High != MaxLogprobs ||
		named["max_tokens"].Unset != fmt.Sprint(DefaultOutputTokens) || dry.Bytes > 1+sampler.MaxBreakerTail {
		t.Error("a tag disagrees with the constant that other code is sized by")
	}
}
