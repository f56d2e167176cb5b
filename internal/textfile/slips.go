package textfile

import "regexp"

var slips = []struct {
	sign   *regexp.Regexp
	advice string
}{
	{regexp.MustCompile("(?m)^```"), "remove the lines of Markdown's code fence"},
	{regexp.MustCompile(`(?m)^\s*//`), "a comment begins with #, not //"},
	{regexp.MustCompile(`\x{A0}`), "the file has a no-break space, U+00A0, which is not white space in YAML"},
	{regexp.MustCompile(`\n\t`), "YAML is indented with spaces, not tabs"},
}

// YAMLSlip names a common cause of a syntax error that YAML's own message does not, or is
// empty. It quotes nothing from the text.
func YAMLSlip(text string) string {
	for _, slip := range slips {
		if slip.sign.MatchString(text) {
			return slip.advice
		}
	}
	return ""
}
