package device

import "time"

// Tunable is a Linear that its back end can run in several ways, called
// variants, among which Prepare chose for each number of rows. It lets tests
// and `bora doctor` check and time each of them.
//
// Its methods are for a layer of a prepared forward pass, with no step in
// flight, and for 1 to the plan's number of rows.
type Tunable interface {
	Linear
	// Variants names the ways of running so many rows.
	Variants(rows int) []string
	// Chosen names the one that a step of so many rows uses now.
	Chosen(rows int) string
	// Force makes every layer of this shape use a variant at all the numbers of
	// rows that list it, and Prepare's choice at the others. "" undoes it.
	Force(variant string) error
	// Time times the chosen variant, with weights that are not in a cache.
	Time(rows int) (LinearTimes, error)
	// TimeLibrary times the vendor's bare int8 product of this shape in the same
	// way: its fastest algorithm, with int32 results and nothing fused. The error
	// wraps errors.ErrUnsupported if there is none.
	TimeLibrary(rows int) (time.Duration, error)
}

// LinearTimes is how long the two halves of a linear layer take.
type LinearTimes struct {
	// Input is the norm and the quantizing of the activations.
	Input time.Duration
	// Product is the rest, up to and including the activation or residual add.
	Product time.Duration
}
