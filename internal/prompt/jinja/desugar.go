package jinja

import (
	"slices"

	"github.com/nikolalohinski/gonja/v2/tokens"
)

// desugar respells what gonja cannot parse: a conditional expression anywhere
// but at the top of a tag, adjacent strings, and a comma before a closing bracket.
func desugar(stream *tokens.Stream) []*tokens.Token {
	var result []*tokens.Token
	for !stream.End() {
		token := stream.Next()
		result = append(result, token)
		switch token.Type {
		case tokens.VariableBegin:
			result = append(result, expressions(stream, 0, true)...)
		case tokens.BlockBegin:
			// In other statements a bare `if` is a keyword.
			result = append(result, expressions(stream, 0, stream.Current().Val == "set")...)
		}
	}
	return append(result, stream.Current())
}

// expressions reads up to the bracket or the end of a tag that closes them.
func expressions(stream *tokens.Stream, depth int, conditionals bool) []*tokens.Token {
	if depth > maxDepth {
		panic(abort{errTooDeep})
	}
	var done, current []*tokens.Token
	finish := func() {
		if conditionals {
			current = conditional(current, depth)
		}
		done, current = append(done, current...), nil
	}
	for !stream.End() && !closes(stream.Current()) {
		token := stream.Next()
		switch token.Type {
		case tokens.LeftParenthesis, tokens.LeftBracket, tokens.LeftBrace:
			current = append(append(current, token), expressions(stream, depth+1, true)...)
			if !stream.End() {
				current = append(current, stream.Next())
			}
		case tokens.Comma, tokens.Colon, tokens.Assign:
			finish()
			if token.Type != tokens.Comma || !closes(stream.Current()) || !slices.ContainsFunc(done, separates) {
				done = append(done, token) // (x,) needs its comma
			}
		case tokens.String:
			for stream.Current().Type == tokens.String {
				token.Val += stream.Next().Val
			}
			fallthrough
		default:
			current = append(current, token)
		}
	}
	finish()
	return done
}

func closes(token *tokens.Token) bool {
	switch token.Type {
	case tokens.RightParenthesis, tokens.RightBracket, tokens.RightBrace, tokens.VariableEnd, tokens.BlockEnd:
		return true
	}
	return false
}

func separates(token *tokens.Token) bool {
	return token.Type == tokens.Comma || token.Type == tokens.Colon || token.Type == tokens.Assign
}

// conditional turns `a if b else c` into `((b) and [a] or [c])[0]`. Those in
// brackets inside it have been turned already.
func conditional(expression []*tokens.Token, depth int) []*tokens.Token {
	if depth > maxDepth {
		panic(abort{errTooDeep})
	}
	cut := func(list []*tokens.Token, word string) (before, after []*tokens.Token) {
		i := slices.IndexFunc(list, func(t *tokens.Token) bool { return t.Type == tokens.Name && t.Val == word })
		if i < 0 {
			return list, nil
		}
		return list[:i], list[i+1:]
	}
	value, rest := cut(expression, "if")
	if rest == nil {
		return expression
	}
	condition, otherwise := cut(rest, "else")
	spell := func(text string) []*tokens.Token {
		kinds := map[rune]tokens.Token{
			'(': {Type: tokens.LeftParenthesis, Val: "("}, ')': {Type: tokens.RightParenthesis, Val: ")"},
			'[': {Type: tokens.LeftBracket, Val: "["}, ']': {Type: tokens.RightBracket, Val: "]"},
			'&': {Type: tokens.And, Val: "and"}, '|': {Type: tokens.Or, Val: "or"},
			'0': {Type: tokens.Integer, Val: "0"}, '"': {Type: tokens.String},
		}
		var spelt []*tokens.Token
		for _, character := range text {
			token := kinds[character]
			token.Line, token.Col = expression[0].Line, expression[0].Col
			spelt = append(spelt, &token)
		}
		return spelt
	}
	if otherwise == nil {
		otherwise = spell(`"`)
	}
	return slices.Concat(spell("(("), condition, spell(")&["), value, spell("]|["), conditional(otherwise, depth+1), spell("])[0]"))
}
