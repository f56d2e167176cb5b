package keys

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func written(t *testing.T, path, text string) string {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func openText(t *testing.T, fixed, text string) (*Ring, error) {
	return Open(fixed, written(t, filepath.Join(t.TempDir(), "keys"), text), slog.New(slog.DiscardHandler))
}

// wantHolder takes the zero Holder for a key that must be refused.
func wantHolder(t *testing.T, r *Ring, key string, want Holder) {
	t.Helper()
	if got, known := r.Find("Bearer " + key); got != want || known != (want != Holder{}) {
		t.Errorf("the key %q belongs to %+v, want %+v", key, got, want)
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	const plain = "- name: app\n  key: k-1\n- name: ops\n  key: k-2\n  admin: true\n"
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(plain)
	must(t, err)
	for _, text := range []string{
		plain, "\ufeff" + plain, utf16, strings.ReplaceAll(plain, "\n", "\r\n"), strings.TrimSpace(plain), "---\n# Keys\n" + plain + "\n---\n",
		"- {name: app, key: ' k-1 ', admin: no}\n- name: ops\n  admin: yes\n  key: |\n    k-2\n",
		"[\n\t{\n\t\t\"name\":\"app\",\"key\":\"k-1\\n\",\"admin\":null\n\t},\n\t{\"name\": \"ops\", \"key\": \"k-2\", \"admin\": true}\n]",
	} {
		r, err := openText(t, "fixed\n", text)
		if err != nil {
			t.Fatalf("%q: %v", text, err)
		}
		for key, want := range map[string]Holder{"k-1": {"app", false}, "k-2": {"ops", true}, "fixed": {fixedName, true}, "": {}, "k-": {}} {
			wantHolder(t, r, key, want)
		}
	}
	for _, key := range []string{"0123", "1e5", "0x1F", "1_000", "1.50", "123456789012345678901234567890", "2027-01-02", "true", "a+b/c==", "a#b"} {
		r, err := openText(t, "", "- name: 007\n  key: "+key+"\n")
		must(t, err)
		wantHolder(t, r, key, Holder{Name: "007"})
	}
}

func TestAFaultHasItsLineAndNeverAKey(t *testing.T) {
	for text, want := range map[string]string{
		"":                              "the file is empty",
		"# SECRET\n":                    "the file is empty",
		"[]":                            "has no key",
		"SECRET\n":                      "line 1: expected a list",
		"app: SECRET":                   "line 1: expected a list",
		"- SECRET":                      "line 1: expected an entry",
		"- SECRET: app":                 "line 1: an entry has only",
		"- {name: a, key:SECRET}":       "a colon and a space",
		"- name: a\n  key: *SECRET":     "neither JSON nor YAML",
		"- name: a\n  key: &SECRET b":   "line 2: key must be",
		"- name: a\n  key: !env SECRET": "line 2: key must be",
		"- name: a\n  key: #SECRET":     "line 2: key must be",
		"- name: a\n  key: null":        "line 2: key must be",
		"- name: a\n  key: “SECRET”":    "line 2: key must be",
		"- name: a\n  key: ${SECRET}":   "line 2: key is a placeholder",
		"- name: a\n\tkey: SECRET":      "near line 2: neither JSON nor YAML: YAML is indented with spaces",
		`[{"name": "a", "key": "SECRET`: "neither JSON nor YAML",
		"- key: SECRET":                 "both a name and a key",
		"\xffSECRET":                    "not UTF-8",

		`- {name: "a\nSECRET", key: b}`:                      "name must be",
		"- {name: SECRET, key: SECRET}":                      "the name is also a key",
		"- {name: a, key: b, admin: SECRET}":                 "true or false",
		"- name: a\n  key: SECRET\n  name: b":                "line 3: name is given twice",
		"- {name: a, key: SECRET}\n- {name: b, key: SECRET}": "line 2: the entry at line 1",
		"- {name: a, key: b}\n---\n- {name: b, key: SECRET}": "more than one",
		strings.Repeat("SECRET", maxFileBytes/5):             "4 MiB",
	} {
		if _, err := openText(t, "", text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "SECRET") {
			t.Errorf("%.60q: got %v, want %q", text, err, want)
		}
	}
}

func TestTheFixedKeyMayBeListedOnlyAsAnAdmins(t *testing.T) {
	r, err := openText(t, "k", "- {name: ops, key: k, admin: true}")
	must(t, err)
	wantHolder(t, r, "k", Holder{"ops", true})
	if _, err := openText(t, "k", "- {name: app, key: k}"); err == nil || !strings.Contains(err.Error(), fixedName) {
		t.Errorf("got %v", err)
	}
}

func TestTheRingFollowsItsFile(t *testing.T) {
	folder, app := t.TempDir(), Holder{Name: "app"}
	in := func(name string) string { return filepath.Join(folder, name) }
	listing := func(key string) string { return "- name: app\n  key: " + key + "\n" }
	// The kubelet writes a Secret's new version beside the old one, and renames a link over ..data.
	publish := func(version, key string) {
		written(t, in(version+"/keys"), listing(key))
		must(t, os.Symlink(version, in("..data_tmp")))
		must(t, os.Rename(in("..data_tmp"), in("..data")))
	}
	publish("..1", "SECRET-1")
	must(t, os.Symlink("..data/keys", in("keys")))
	var log strings.Builder
	r, err := Open("", in("keys"), slog.New(slog.NewTextHandler(&log, nil)))
	must(t, err)
	settle := func() {
		for range 4 {
			r.poll()
		}
	}

	publish("..2", "SECRET-2")
	settle()
	wantHolder(t, r, "SECRET-1", Holder{})
	wantHolder(t, r, "SECRET-2", app)

	// An editor moves the file away and writes another, and is caught at each step.
	must(t, os.Rename(in("keys"), in("keys~")))
	for _, text := range []string{"", listing("SECRET-4"), listing("SECRET-4") + listing("SECRET-3")} {
		r.poll()
		written(t, in("keys"), text)
		wantHolder(t, r, "SECRET-2", app)
	}
	settle()
	wantHolder(t, r, "SECRET-2", Holder{})
	wantHolder(t, r, "SECRET-3", app)
	wantHolder(t, r, "SECRET-4", app)

	faults := map[string]string{"": "is empty", "- name: app\n  ke": "neither JSON", "- name: app\n  key: SECRET": "cut off", "gone": "no such file"}
	for text, cause := range faults {
		if written(t, in("keys"), text); text == "gone" {
			must(t, os.Remove(in("keys")))
		}
		settle()
		wantHolder(t, r, "SECRET-3", app)
		wantHolder(t, r, "SECRET", Holder{})
		if strings.Count(log.String(), cause) != 1 {
			t.Errorf("the log should say %q once:\n%s", cause, &log)
		}
	}
	if strings.Count(log.String(), "level=ERROR") != len(faults) || strings.Contains(log.String(), "SECRET") {
		t.Errorf("the log has a key, or a false alarm:\n%s", &log)
	}

	// Revoking the last key locks the server, and does not open it.
	written(t, in("keys"), "[]")
	settle()
	wantHolder(t, r, "SECRET-3", Holder{})
	wantHolder(t, r, "", Holder{})
}
