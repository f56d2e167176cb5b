package decode

import (
	"os"
	"slices"
	"strings"
	"testing"
)

func TestEachUnreadFieldHasOneRuleAndIsInTheManual(t *testing.T) {
	manual, err := os.ReadFile("../../../docs/api.md")
	if err != nil {
		t.Fatal(err)
	}
	for i := range unreadFields {
		for entry := range strings.FieldsSeq(unreadFields[i].names) {
			name, _, _ := strings.Cut(entry, "=")
			if unreadByName[folded(name)].unread != &unreadFields[i] {
				t.Errorf("%s has two rules", name)
			}
			if !slices.Contains(settingNames(), name) && !strings.Contains(string(manual), "`"+name+"`") {
				t.Errorf("docs/api.md lacks %s", name)
			}
		}
	}
}
