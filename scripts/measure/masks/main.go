// Command masks is Bora's side of scripts/measure/masks.py. It writes a tokenizer's tokens as a line
// of JSON, and then answers each request on its input with a result.
package main

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"runtime"

	"golang.org/x/sys/unix"

	"bora/internal/grammar"
	"bora/tokenizer"
)

// request has the texts as Python wrote them, so that both sides read the same.
type request struct {
	Schema    string
	Instances []string
}

// result has times in nanoseconds.
type result struct {
	Tokens    [][]int32 `json:"tokens"`
	Error     string    `json:"error"`
	Bytes     int       `json:"bytes"`
	FirstMask int64     `json:"first_mask"`
	Masks     []int64   `json:"masks"`
	Accepted  []bool    `json:"accepted"`
}

// now is the CPU time of the whole process, so that the garbage collector counts too.
func now() int64 {
	var t unix.Timespec
	check(unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &t))
	return t.Nano()
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: masks TOKENIZER")
	}
	runtime.GOMAXPROCS(1)
	words, err := tokenizer.Load(os.Args[1])
	check(err)
	tokens := make([][]byte, words.Size())
	for id := range int32(len(tokens)) {
		if !words.IsSpecial(id) {
			tokens[id] = []byte(words.TokenText(id))
		}
	}
	start := now()
	vocabulary := grammar.NewVocabulary(tokens)
	fmt.Fprintf(os.Stderr, "Bora arranged %d tokens in %d ms\n", len(tokens), (now()-start)/1e6)

	in, out := json.NewDecoder(bufio.NewReader(os.Stdin)), json.NewEncoder(os.Stdout)
	check(out.Encode(tokens))
	mask := make([]uint32, (len(tokens)+31)/32)
	for in.More() {
		var asked request
		check(in.Decode(&asked))
		r := result{Tokens: [][]int32{}, Masks: []int64{}, Accepted: []bool{}}
		for _, instance := range asked.Instances {
			ids, err := words.Encode(instance, false)
			check(err)
			r.Tokens = append(r.Tokens, ids)
		}
		if err := r.measure(vocabulary, []byte(asked.Schema), mask); err != nil {
			r.Error = err.Error()
		}
		check(out.Encode(r))
	}
}

func (r *result) measure(v *grammar.Vocabulary, schema []byte, mask []uint32) error {
	start := now()
	g, err := grammar.Compile(context.Background(), v, grammar.Schema("schema", schema))
	if err != nil {
		return err
	}
	if _, err := g.Mask(g.Start(), mask); err != nil {
		return err
	}
	r.FirstMask, r.Bytes = now()-start, g.Bytes()
	for _, ids := range r.Tokens {
		state, allowed := g.Start(), true
		for _, id := range ids {
			start := now()
			if _, err := g.Mask(state, mask); err != nil {
				return err
			}
			if allowed = mask[id/32]>>(id%32)&1 == 1; allowed {
				state, _ = g.Next(state, id)
			}
			if r.Masks = append(r.Masks, now()-start); !allowed {
				break
			}
		}
		r.Accepted = append(r.Accepted, allowed)
	}
	return nil
}
