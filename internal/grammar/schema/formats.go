package schema

import (
	"fmt"
	"strings"
	"sync"

	"bora/internal/grammar/dfa"
	"bora/internal/grammar/quota"
	"bora/internal/grammar/shape"
)

// format brackets a format, about whose edges validators disagree, between two languages.
type format struct {
	// written, up to maxLength, is what all of them take.
	written   func() *dfa.DFA
	maxLength int32
	// outline holds whatever any of them takes, so what lies outside surely fails the format.
	outline func() *dfa.DFA
}

// newFormat compiles its patterns when they are first needed, once for all schemas.
func newFormat(written, outline string, maxLength int32) format {
	lazy := func(pattern string) func() *dfa.DFA {
		return sync.OnceValue(func() *dfa.DFA {
			return dfa.Must(func(m *quota.Meter) *dfa.DFA { return dfa.Search(m, pattern) })
		})
	}
	return format{written: lazy("^(?:" + written + ")$"), outline: lazy(outline), maxLength: maxLength}
}

const (
	// RFC 3339, without the year 0 and leap seconds, which Python cannot read.
	leapYear  = `(\d\d(0[48]|[2468][048]|[13579][26])|([02468][048]|[13579][26])00)`
	date      = `(?!0000)(\d{4}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)|` + leapYear + `-02-29)`
	clock     = `([01]\d|2[0-3]):[0-5]\d`
	timeOfDay = clock + `:[0-5]\d(\.\d{1,9})?(Z|[+-]` + clock + `)`
	amount    = `\d{1,6}`
	hours     = `T(` + amount + `H(` + amount + `M(` + amount + `S)?)?|` + amount + `M(` + amount + `S)?|` + amount + `S)`
	days      = `(` + amount + `Y(` + amount + `M(` + amount + `D)?)?|` + amount + `M(` + amount + `D)?|` + amount + `D)`
	duration  = `P(` + days + `(` + hours + `)?|` + hours + `|` + amount + `W)`

	// Hyphens in a label's third and fourth place would announce Punycode.
	label    = `(?![a-zA-Z\d-]{2}--)[a-zA-Z\d]([a-zA-Z\d-]{0,61}[a-zA-Z\d])?`
	hostname = label + `(\.` + label + `)*`
	atom     = "[\\w!#$%&'*+/=?^`{|}~-]+"
	email    = `(?=[^@]{1,64}@)` + atom + `(\.` + atom + `)*@` + label + `(\.` + label + `)+`
	octet    = `(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)`
	ipv4     = octet + `(\.` + octet + `){3}`
	hex      = `[\da-fA-F]`

	// RFC 3986.
	plain     = `\w.~!$&'()*+,;=\-`
	percent   = `%` + hex + hex
	pathChar  = `([` + plain + `:@]|` + percent + `)`
	segments  = `(/` + pathChar + `*)*`
	queryPart = `([` + plain + `:@/?]|` + percent + `)*`
	uriEnd    = `(\?` + queryPart + `)?(#` + queryPart + `)?`
	scheme    = `[a-zA-Z][a-zA-Z\d+.-]*:`

	// RFC 6570, where some validators want a URI too.
	template = `(?!//)(` + scheme + `//[\w.-]+(:\d{1,5})?/)?([\w.~!$&()*+,;=/?#@-]|` + percent + `|\{[+#./;?&]?\w+\*?(,\w+\*?)*\})*`
	pointer  = `(/([^/~]|~[01])*)*`

	// Regular expressions that all dialects read, with groups that do not nest.
	regexEscape = `\\[dDwWsSnrt^$\\.*+?()[\]{}|/]`
	regexClass  = `\[\^?(a-z|A-Z|0-9|a-f|A-F|1-9|[^\\[\]^&~|\x00-\x1f-]|` + regexEscape + `)+-?\]`
	regexAtom   = `([^\\^$*+?()[\]{}|\x00-\x1f]|` + regexEscape + `|` + regexClass + `)`
	regexRepeat = `([*+?]\??|\{[1-9]?\d,?\}|\{[01],[1-9]\d?\})?`
	regexRun    = `([|^$]|` + regexAtom + regexRepeat + `)`
	regex       = `(` + regexRun + `|\((\?:)?` + regexRun + `*\)` + regexRepeat + `)*`
)

// ipv6 has eight groups, or up to seven around one "::". An IPv4 address may stand for the last two.
func ipv6() string {
	const group = hex + `{1,4}`
	options := []string{`(` + group + `:){6}(` + group + `:` + group + `|` + ipv4 + `)`}
	for before := range 8 {
		option := strings.TrimSuffix(strings.Repeat(group+":", before), ":") + "::"
		if after := 7 - before; after >= 2 {
			option += fmt.Sprintf(`((%s:){0,%d}(%[1]s(:%[1]s)?|%[3]s))?`, group, after-2, ipv4)
		} else if after == 1 {
			option += `(` + group + `)?`
		}
		options = append(options, option)
	}
	return `(` + strings.Join(options, "|") + `)`
}

func uuid(version, variant string) format {
	return newFormat(hex+`{8}-`+hex+`{4}-`+version+hex+`{3}-`+variant+hex+`{3}-`+hex+`{12}`, `[\da-fA-F-]{32}`, shape.Unbounded)
}

// formats has those of JSON Schema 2020-12, and pydantic's names for UUIDs of one version.
var formats = func() map[string]format {
	const unbounded = shape.Unbounded
	authority := `//(([` + plain + `:]|` + percent + `)*@)?([` + plain + `]*|\[` + ipv6() + `\])(:\d{0,5})?` + segments
	uri := scheme + `(` + authority + `|/?(` + pathChar + `+` + segments + `)?)` + uriEnd
	relative := `(` + authority + `|/(` + pathChar + `+` + segments + `)?|([` + plain + `@]|` + percent + `)+` + segments + `)?` + uriEnd
	all := map[string]format{
		"date":                  newFormat(date, `^\d{4}-\d\d-\d\d$`, unbounded),
		"time":                  newFormat(timeOfDay, `^\d\d:\d\d`, unbounded),
		"date-time":             newFormat(date+"T"+timeOfDay, `^\d{4}-\d\d-\d\d.\d`, unbounded),
		"duration":              newFormat(duration, `^[+-]?[pP]`, unbounded),
		"email":                 newFormat(email, `@`, 254),
		"hostname":              newFormat(hostname, `^[^:/@ ]*$`, 253),
		"ipv4":                  newFormat(ipv4, `^\d+(\.\d+){3}$`, unbounded),
		"ipv6":                  newFormat(ipv6(), `^[\da-fA-F]*:[\da-fA-F]*:`, unbounded),
		"uri":                   newFormat(uri, `:`, unbounded),
		"uri-reference":         newFormat(uri+"|"+relative, ``, unbounded),
		"uri-template":          newFormat(template, ``, unbounded),
		"json-pointer":          newFormat(pointer, `^(/|$)`, unbounded),
		"relative-json-pointer": newFormat(`(0|[1-9]\d{0,8})(#|`+pointer+`)`, `^\d`, unbounded),
		"regex":                 newFormat(regex, ``, unbounded),
		"uuid":                  uuid(hex, hex),
	}
	for version := '1'; version <= '8'; version++ {
		all["uuid"+string(version)] = uuid(string(version), `[89abAB]`)
	}
	// The international formats are written in their ASCII forms.
	all["idn-email"], all["idn-hostname"], all["iri"], all["iri-reference"] = all["email"], all["hostname"], all["uri"], all["uri-reference"]
	return all
}()
