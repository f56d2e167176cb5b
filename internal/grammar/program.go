package grammar

import (
	"cmp"
	"slices"
	"unicode/utf8"

	"bora/internal/grammar/dfa"
	"bora/internal/grammar/quota"
	"bora/internal/grammar/schema"
	"bora/internal/grammar/shape"
)

// A junction is a place between the parts of an Expr. Junctions make a nondeterministic automaton
// whose edges read whole values, texts and tokens.
type junction struct {
	edges     []edge
	final     bool
	takesText bool // whether any byte may follow
	breadth   int  // see cursor.breadth
	// While compiling: the junctions that are reached without reading anything.
	skips []*junction
}

// edge reads something that is not empty: a value, a text, or else the token.
type edge struct {
	value  *shape.Value
	text   *shape.Text
	firsts *byteSet // the bytes that text may begin with
	token  int32
	to     *junction
}

func (e edge) isToken() bool { return e.value == nil && e.text == nil }

type linker struct {
	meter      *quota.Meter
	vocabulary *Vocabulary
	field      string // what a refusal blames
	outermost  string // the last field that was done with
	junctions  []*junction
	compiled   map[*expr]edge
	// The most edges of a junction, and the most forks of a schema.
	widest, forks int
}

func (l *linker) junction(skips ...*junction) *junction {
	l.meter.Hold(64)
	l.junctions = append(l.junctions, &junction{skips: skips})
	return l.junctions[len(l.junctions)-1]
}

// program returns the junction that e starts at. end has no skips, and its edges lead to finished junctions.
func (l *linker) program(e Expr, end *junction) *junction {
	start := l.link(e, end)
	l.field = cmp.Or(l.outermost, l.field)
	// Only the start and the ends of edges are ever stood at.
	closed := map[*junction]junction{start: l.closure(start)}
	for _, j := range l.junctions {
		for _, e := range j.edges {
			if _, done := closed[e.to]; !done {
				closed[e.to] = l.closure(e.to)
			}
		}
	}
	for j, whole := range closed {
		*j = whole
	}
	return start
}

// closure gathers all that from reaches without reading.
func (l *linker) closure(from *junction) (whole junction) {
	visited := map[*junction]bool{from: true}
	for queue := []*junction{from}; len(queue) > 0; queue = queue[1:] {
		j := queue[0]
		l.meter.Spend(10 + 5*len(j.skips))
		l.meter.Hold(80 * len(j.edges))
		whole.edges, whole.final = append(whole.edges, j.edges...), whole.final || j.final
		for _, next := range j.skips {
			if !visited[next] {
				visited[next], queue = true, append(queue, next)
			}
		}
	}
	whole.takesText = slices.ContainsFunc(whole.edges, func(e edge) bool { return !e.isToken() })
	for _, e := range whole.edges {
		if whole.breadth++; e.value != nil {
			whole.breadth += len(e.value.Numbers)
		}
	}
	l.widest = max(l.widest, len(whole.edges))
	return whole
}

// link returns a junction that reads e and goes on at next.
func (l *linker) link(e Expr, next *junction) *junction {
	l.meter.Spend(10)
	if e.expr == nil {
		return next
	}
	if e.field != "" {
		// A refusal leaves the field as it is, since it never returns.
		outer := l.field
		l.field = e.field
		next = l.linkParts(e, next)
		l.field, l.outermost = outer, e.field
		return next
	}
	return l.linkParts(e, next)
}

func (l *linker) linkParts(e Expr, next *junction) *junction {
	switch {
	case e.kind == sequence:
		for _, part := range slices.Backward(e.parts) {
			next = l.link(part, next)
		}
		return next
	case e.kind == repeat:
		return l.repeat(e, next)
	case e.kind == oneOf && slices.ContainsFunc(e.parts, func(option Expr) bool { return option.expr == nil || option.kind != literal }):
		choice := l.junction()
		for _, option := range e.parts {
			choice.skips = append(choice.skips, l.link(option, next))
		}
		return choice
	}
	read, known := l.compiled[e.expr]
	if !known {
		read = l.edge(e)
		l.compiled[e.expr] = read
	}
	read.to = next
	j := l.junction()
	j.edges = []edge{read}
	if read.text != nil && read.text.Ends(shape.TextPlace{}) || read.value != nil && len(read.value.Words) > 0 && read.value.Words[0].Text == "" {
		j.skips = []*junction{next}
	}
	return j
}

func (l *linker) repeat(e Expr, next *junction) *junction {
	first := next
	if e.max < 0 {
		first = l.junction()
		first.skips = []*junction{l.link(e.parts[0], first), next}
	} else if e.max < e.min {
		quota.Refuse("repeats something at least %d and at most %d times", e.min, e.max)
	}
	for range e.max - max(e.min, 0) {
		first = l.junction(l.link(e.parts[0], first), next)
	}
	for range e.min {
		first = l.link(e.parts[0], first)
	}
	return first
}

// edge compiles an Expr that has no parts but literals.
func (l *linker) edge(e Expr) edge {
	switch e.kind {
	case token:
		if e.token < 0 || int(e.token) >= len(l.vocabulary.tokens) {
			quota.Refuse("has the token id %d, but the model's ids are 0 to %d", e.token, len(l.vocabulary.tokens)-1)
		}
		return edge{token: e.token}
	case regex:
		automaton := dfa.Whole(l.meter, e.text)
		if automaton.States() == 0 {
			quota.Refuse("matches no text")
		}
		l.meter.Hold(automaton.Bytes())
		read := edge{text: shape.NewText(l.meter, automaton, false, 0, shape.Unbounded), firsts: new(byteSet)}
		for b := range 256 {
			if _, ok := read.text.Read(new(shape.TextPlace), byte(b)); ok {
				read.firsts.add(byte(b))
			}
		}
		return read
	case jsonSchema:
		value, forks := schema.Compile(l.meter, e.schema, e.want)
		l.forks = max(l.forks, forks)
		return edge{value: value}
	case literal:
		return l.words([]Expr{e})
	}
	return l.words(e.parts)
}

func (l *linker) words(literals []Expr) edge {
	if len(literals) == 0 {
		quota.Refuse("has nothing to choose from")
	}
	l.meter.Hold(128)
	words := make([]shape.Word, len(literals))
	for i, option := range literals {
		if !utf8.ValidString(option.text) {
			quota.Refuse("is not valid UTF-8")
		}
		words[i] = shape.NewWord(l.meter, option.text, 0)
	}
	return edge{value: &shape.Value{Words: shape.NewWords(words)}}
}
