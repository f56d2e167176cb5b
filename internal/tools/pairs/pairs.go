// Package pairs writes preference pairs as TRL reads them. It formats nothing: their text and ids
// come from a predict.Renderer. A Tally belongs to one goroutine.
package pairs

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"bora/internal/predict"
	"bora/internal/tools/client"
)

// Kind says which trainer pairs are for.
type Kind int

const (
	// Reward pairs are as a reward model sees them.
	Reward Kind = iota
	// DPO pairs are as the generator sees them.
	DPO
)

// Opening is what each line begins with.
const Opening = `{"prompt":`

// row has the same columns, of the same types, in all of a file: the datasets library takes them
// from the file's start.
type row struct {
	Prompt   string `json:"prompt"`
	Chosen   string `json:"chosen"`
	Rejected string `json:"rejected"`
	// RewardTrainer takes these as whole inputs, and then ignores the texts.
	ChosenInput   []int32 `json:"chosen_ids,omitempty"`
	RejectedInput []int32 `json:"rejected_ids,omitempty"`
	// These have other names, or RewardTrainer would silently train on completions without prompts.
	PromptTokens   []int32 `json:"prompt_token_ids,omitempty"`
	ChosenTokens   []int32 `json:"chosen_token_ids,omitempty"`
	RejectedTokens []int32 `json:"rejected_token_ids,omitempty"`
	Origin
}

// Origin is what a batch's pair says of the line that it came from.
type Origin struct {
	TemplateVariables json.RawMessage `json:"chat_template_kwargs,omitempty"`
	// Checksum is of the output's line.
	Checksum string `json:"reply_crc32,omitempty"`
}

// Result is what became of one preference. The zero value had none to show.
type Result struct {
	// Line is nil if there is no pair.
	Line []byte
	// Reader is as in predict.Example.
	Reader string
	// Refusal, unless empty, says why the model cannot be shown this input.
	Refusal string
}

// Of sets an example's first completion against its last, unless the model cannot tell them apart.
func (k Kind) Of(example predict.Example, origin Origin) (Result, error) {
	prompt, chosen, rejected := example.Prompt, example.Completions[0], example.Completions[len(example.Completions)-1]
	if slices.Equal(chosen.IDs, rejected.IDs) {
		return Result{}, nil
	}
	r := row{Prompt: prompt.Text, Chosen: chosen.Text, Rejected: rejected.Text, Origin: origin}
	if k == DPO {
		r.PromptTokens, r.ChosenTokens, r.RejectedTokens = prompt.IDs, chosen.IDs, rejected.IDs
	} else {
		r.ChosenInput, r.RejectedInput = slices.Concat(prompt.IDs, chosen.IDs), slices.Concat(prompt.IDs, rejected.IDs)
	}
	line, err := client.JSONLine(r)
	return Result{Line: line, Reader: example.Reader}, err
}

// Tally counts Results.
type Tally struct {
	Pairs, Refused       int
	Reader, FirstRefusal string
}

// Add counts one more.
func (t *Tally) Add(r Result) {
	if r.Line != nil {
		t.Pairs, t.Reader = t.Pairs+1, r.Reader
	}
	if r.Refusal != "" {
		t.Refused, t.FirstRefusal = t.Refused+1, cmp.Or(t.FirstRefusal, r.Refusal)
	}
}

// Err is not nil if the model took no input at all, for which the settings are to blame.
func (t Tally) Err() error {
	if t.Pairs == 0 && t.Refused > 0 {
		return errors.New("no pair can be made: " + t.FirstRefusal)
	}
	return nil
}

func (t Tally) String() string {
	text := fmt.Sprintf("%d pairs", t.Pairs)
	if t.Pairs > 0 {
		text += ", for training that starts from " + t.Reader
	}
	if t.Refused > 0 {
		text += fmt.Sprintf("; the model cannot be shown %d more (%s)", t.Refused, t.FirstRefusal)
	}
	return text
}
