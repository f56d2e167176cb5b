package engine

// Guide constrains one candidate's tokens.
type Guide interface {
	// Allow says which tokens may follow reply, the candidate's tokens so far. After a ban's
	// rewinding, reply is shorter than before or differs at its end. It may also be the same as
	// before. It never holds an end token.
	//
	// mask has a bit for each id that can be sampled: bit id%32 of word id/32. It arrives holding
	// anything. Allow keeps neither slice. One goroutine at a time calls it, and an error or a
	// panic fails this request alone.
	Allow(reply []int32, mask []uint32) (Verdict, error)
}

// Verdict is a Guide's answer.
type Verdict int

const (
	// Free allows any token. The mask is not read.
	Free Verdict = iota
	// Masked allows the tokens whose bits are set.
	Masked
	// FreeFromNowOn is Free, and the Guide is not asked again unless a ban rewinds to before here.
	FreeFromNowOn
)
