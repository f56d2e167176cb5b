// Package calibration turns --calibrate into the prompts whose activations choose
// a model's column scales. It touches no device, and any goroutine may call it.
package calibration

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"bora/internal/model"
	"bora/internal/textfile"
	"bora/quant"
)

// Off is the setting that takes the column scales from the weights alone.
const Off = "off"

// Help describes the flag.
const Help = "a text file whose opening chooses the column scales of s0 and q4, or off (default: a built-in chat)"

// maxFileBytes is far more text than maxTokens can hold.
const maxFileBytes = 64 << 10

// Text is the value of --calibrate. The zero value is the built-in chat.
type Text struct {
	// setting is empty, Off or a file's path.
	setting string
	content string
}

// Set reads the file at once, so that its faults show before a model is downloaded.
func (t *Text) Set(setting string) error {
	*t = Text{setting: setting}
	if setting == "" || setting == Off {
		return nil
	}
	content, err := textfile.ReadFirst(setting, maxFileBytes)
	if t.content = string(content); err == nil && strings.TrimSpace(t.content) == "" {
		return fmt.Errorf("%s has no text to calibrate with", setting)
	}
	return err
}

func (t *Text) String() string { return t.setting }

// Type is the flag's placeholder in the help.
func (*Text) Type() string { return "FILE|off" }

// Check refuses a setting that the user gave and that cannot apply to the source.
func (t Text) Check(source *model.Source) error {
	switch {
	case t.setting != "" && source.StoredProfile != "":
		return fmt.Errorf("this checkpoint is stored in profile %s, so --calibrate cannot change it: leave the flag out, or start from the original model", source.StoredProfile)
	case t.content != "" && source.Dir == "":
		return errors.New("a synthetic model has random weights, and is never calibrated: leave --calibrate out")
	}
	return nil
}

// Target is a model that is about to be loaded or stored.
type Target struct {
	Source *model.Source
	// Profile is the one requested, and may be empty.
	Profile quant.Profile
	// Tokenizer is --tokenizer, and may be empty.
	Tokenizer string
	// Warn, unless nil, is told that a model without a tokenizer is not calibrated.
	Warn func(message string)
}

// Prompts returns none if the setting is off, or if the target is not being quantized from real weights.
func (t Text) Prompts(target Target) (model.Calibration, error) {
	source := target.Source
	if t.setting == Off || target.Profile == quant.None || source.StoredProfile != "" || source.Dir == "" {
		return nil, nil
	}
	prompts, err := encode(t.content, target)
	switch {
	case err == nil:
	case t.content != "":
		return nil, fmt.Errorf("--calibrate %s: %w", t.setting, err)
	case !errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("calibrating, which --calibrate off would skip: %w", err)
	case target.Warn != nil:
		target.Warn(fmt.Sprintf("the model has no tokenizer, so it is quantized without calibration, as by --calibrate off: %v", err))
	}
	return prompts, nil
}
