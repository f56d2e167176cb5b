package settings

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func summary(scorers []Scorer) (all []string) {
	for _, s := range scorers {
		entry := s.Name + "=" + s.Model + s.Suffix
		if s.Weight != nil {
			entry += fmt.Sprint("*", *s.Weight)
		}
		all = append(all, entry)
	}
	return all
}

func TestWhichSourceNamesTheScorers(t *testing.T) {
	const blend = "scorers: [{name: fun, model: F}, {name: safe, model: S, min: 0, weight: 2}]"
	for _, c := range []struct{ flag, config, stored, want string }{
		{"", "{}", "{}", ""},
		{"B", "reward_model: A", "reward_model: C", "reward=B"},
		{"", "reward_model: A", "{reward_model: C, reward_suffix: '!'}", "reward=A!"},
		{"", "generation_params: {top_k: 1}", "reward_model: C", "reward=C"},
		{"B", "reward_model: default", "{}", "reward=B"},
		{"logprob", "reward_model: A", "{}", ""},
		{"", blend, "{reward_model: C, reward_suffix: '!'}", "fun=F safe=S*2"},
		{"", "scorers: []", blend, ""},
		// No source switches a floor off in passing.
		{"B", blend, "{}", "reward=B safe=S*0"},
		{"", "reward_model: logprob", blend, "safe=S*0"},
		{"B", "scorers: [{name: fun, model: default}, {name: kind, model: K}]", "{}", "fun=B kind=K"},
		{"", "reward_model: default", "{}", "give that flag a model"},
		{"", "reward_suffix: '!'", blend, "give an entry of scorers its own"},
	} {
		file, err := decoded(t, c.config).Over(decoded(t, c.stored)).WithRewardModel(c.flag)
		if got := strings.Join(summary(file.AllScorers("")), " "); err == nil && got != c.want || err != nil && (len(c.want) < 20 || !strings.Contains(err.Error(), c.want)) {
			t.Errorf("%+v: got %q, %v", c, got, err)
		}
	}
}

func TestFaultsOfAScorerAreNamed(t *testing.T) {
	for entries, want := range map[string]string{
		"{model: A}":                                            "scorers[0].name",
		"{name: generator, model: A}":                           "is taken",
		"{name: a, model: A}, {name: a, model: B}":              "scorers[1].name",
		"{name: a}":                                             "scorers[0].model",
		"{name: a, model: A, api_key_env: KEY}":                 "api_key_env: is for a model that is a URL",
		"{name: a, model: A, max_input_tokens: 0}":              "scorers[0].max_input_tokens",
		"{name: a, model: A, formatter: {bot_template: '{x}'}}": "scorers[0].formatter.bot_template",
		"{name: a, model: A, template: t.jinja, formatter: {bot_template: ''}}": "would not be used",
	} {
		if err := decoded(t, "scorers: ["+entries+"]").Validate(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", entries, err, want)
		}
	}
	if got := decoded(t, "scorers: [{output: 2}, {output: safe}]").Scorers; got[0].Output != "2" || got[1].Output != "safe" {
		t.Errorf("got %+v", got)
	}
}

func TestARequestsBansAddToTheServers(t *testing.T) {
	server := Params{BannedStrings: []string{"hello"}, StoppingWords: []string{"You:"}, BannedTokens: []int32{7}}
	bans := Table[slices.IndexFunc(Table, func(s Setting) bool { return s.Name == "banned_strings" })]
	var cleared Params
	bans.Clear(&cleared)
	replaced := Params{BannedStrings: []string{"zzz"}}.Over(cleared)
	for _, c := range []struct {
		request Params
		want    string
	}{
		{Params{}, "[hello] [You:] [7]"},
		{Params{BannedStrings: []string{}, StoppingWords: []string{}}, "[hello] [] [7]"},
		{Params{BannedStrings: []string{"zzz"}, BannedTokens: []int32{9}}, "[hello zzz] [You:] [7 9]"},
		{cleared, "[] [You:] [7]"},
		{replaced, "[zzz] [You:] [7]"},
	} {
		if got := c.request.WithDefaults(server); fmt.Sprint(got.BannedStrings, got.StoppingWords, got.BannedTokens) != c.want {
			t.Errorf("want %s, got %+v", c.want, got)
		}
	}
}
