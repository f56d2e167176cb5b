package predictpb

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"testing"

	"bora/internal/settings"
	borav1 "bora/proto/bora/v1"
)

func TestEverySettingHasItsField(t *testing.T) {
	samples := map[settings.Kind][]string{
		settings.Number: {"0", "0.5"}, settings.Whole: {"0", "-1"}, settings.Seed: {"9007199254740993"}, settings.Switch: {"false", "true"},
		settings.Texts: {`[]`, `["a","b"]`}, settings.Cuts: {`[]`, `[{"after_tokens":2,"keep":1}]`},
		settings.Constraint: {`{}`, `{"json":"{\"b\":1,\"a\":2}"}`, `{"json_object":true}`, `{"regex":""}`, `{"choice":["a",""]}`},
	}
	fields := 0
	for _, setting := range settings.Table {
		if fields++; setting.IsList() {
			fields++
		}
		for _, sample := range samples[setting.Kind] {
			data := fmt.Appendf(nil, `{%q:%s}`, setting.Name, sample)
			var want settings.Params
			if err := json.Unmarshal(data, &want); err != nil {
				t.Fatal(err)
			}
			if setting.Adds && sample == `[]` {
				want = settings.Params{}
			}
			if parsed, err := ParseParams(data); err != nil || !reflect.DeepEqual(parsed, want) {
				t.Errorf("%s was read as %+v: %v", data, parsed, err)
			}
			if back := ParamsFrom(ParamsTo(want)); !reflect.DeepEqual(back, want) {
				t.Errorf("%s came back as %+v", data, back)
			}
		}
	}
	if got := (&borav1.GenerationParams{}).ProtoReflect().Descriptor().Fields().Len(); got != fields {
		t.Errorf("GenerationParams has %d fields, and the table accounts for %d", got, fields)
	}
}

func TestOnlyAClearFieldRemovesBans(t *testing.T) {
	server := settings.Params{BannedStrings: []string{"hello"}}
	for request, want := range map[string][]string{
		`{"banned_strings":[]}`:                                  {"hello"},
		`{"banned_strings":["zzz"]}`:                             {"hello", "zzz"},
		`{"clear_banned_strings":true}`:                          nil,
		`{"clear_banned_strings":true,"banned_strings":["zzz"]}`: {"zzz"},
	} {
		parsed, err := ParseParams([]byte(request))
		if err != nil {
			t.Fatal(err)
		}
		if got := ParamsFrom(ParamsTo(parsed)).WithDefaults(server).BannedStrings; !slices.Equal(got, want) {
			t.Errorf("%s bans %q, want %q", request, got, want)
		}
	}
}
