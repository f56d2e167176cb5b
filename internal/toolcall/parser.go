package toolcall

// Delta is what one call has gained.
type Delta struct {
	// Index counts a reply's calls from 0.
	Index int
	// ID and Name are set in a call's first Delta.
	ID, Name  string
	Arguments string
}
