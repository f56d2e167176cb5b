package registry

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"

	"bora/internal/invalid"
	"bora/internal/model"
	"bora/internal/prompt"
	"bora/tokenizer"
)

// text is how a model reads. It is empty for one that takes only token ids.
type text struct {
	// tokenizer knows the template's markup, which plain does not.
	tokenizer, plain *tokenizer.Tokenizer
	// template is nil if there is none that can be used. If there is a broken one, templateErr says so.
	template    *prompt.ChatTemplate
	templateErr error
}

// loadText reads a model's tokenizer and chat template, or those that the user
// named instead. A checkpoint whose own template is missing or broken still serves
// everything but chats.
func loadText(logger *slog.Logger, source *model.Source, tokenizerPath, templateFile string) (t text, err error) {
	path := cmp.Or(tokenizerPath, source.Dir)
	if path == "" {
		return t, nil
	}
	if t, err = loadTokenizer(logger, path, source.Config.Vocabulary); err != nil {
		return t, err
	}
	file := templateFile
	if tokenizerPath == "" {
		file = cmp.Or(file, source.TemplateFile)
	} else if stat, err := os.Stat(path); err == nil && !stat.IsDir() {
		path = filepath.Dir(path)
	}
	if err = t.loadTemplate(path, file); templateFile != "" {
		return t, err
	} else if !errors.Is(err, prompt.ErrNoChatTemplate) {
		t.templateErr = err
	}
	return t, nil
}

func (t *text) loadTemplate(folder, file string) (err error) {
	t.tokenizer, t.templateErr = t.plain, nil
	if t.template, err = prompt.LoadChatTemplate(folder, file, t.plain); err == nil {
		t.tokenizer = t.template.Tokenizer()
	}
	return err
}

func loadTokenizer(logger *slog.Logger, path string, vocabulary int) (text, error) {
	loaded, err := tokenizer.Load(path)
	if err != nil {
		return text{}, err
	}
	for _, warning := range loaded.Warnings() {
		logger.Warn(warning, "tokenizer", path)
	}
	if size := loaded.Size(); size > vocabulary {
		logger.Warn("the tokenizer has ids that the model has no embedding for: a prompt with one is refused", "tokenizer", size, "model", vocabulary)
	}
	return text{tokenizer: loaded, plain: loaded}, nil
}

// loadMainText is loadText for the model that --model names.
func loadMainText(o *Options, source *model.Source, templateFile string) (text, error) {
	t, err := loadText(o.Logger, source, o.Tokenizer, templateFile)
	if t.tokenizer == nil && errors.Is(err, fs.ErrNotExist) && o.Tokenizer == "" {
		err = fmt.Errorf("%w; --tokenizer can name one elsewhere", err)
	}
	if t.templateErr != nil {
		o.Logger.Warn("the chat template cannot be used, so chats are refused: --chat-template can name another", "error", t.templateErr)
	}
	return t, err
}

// loadAdapterText takes the base's tokenizer or template where an adapter brings none.
func (g *generator) loadAdapterText(logger *slog.Logger, adapter model.Companions) (t text, err error) {
	t, file := g.text, adapter.TemplateFile
	if adapter.Dir != g.Dir {
		if t, err = loadTokenizer(logger, adapter.Dir, g.source.Config.Vocabulary); err != nil {
			return t, err
		}
		// Such ids have no trained row, since an adapter that trains any is refused unmerged.
		if base := g.text.tokenizer; base != nil && t.tokenizer.Size() > base.Size() {
			logger.Warn("the adapter's tokenizer has more ids than the base's, and only the base's are sampled")
		}
		// A template is bound to its tokenizer, so even the base's is read again.
		if _, _, err := prompt.FindChatTemplate(adapter.Dir); !errors.Is(err, prompt.ErrNoChatTemplate) {
			err = t.loadTemplate(adapter.Dir, "")
			return t, err
		}
		file = cmp.Or(g.options.ChatTemplate, file)
	} else if file == g.TemplateFile || t.tokenizer == nil {
		return t, nil
	}
	if err := t.loadTemplate(adapter.Dir, file); file != "" || !errors.Is(err, prompt.ErrNoChatTemplate) {
		return t, err
	}
	return t, nil
}

// formatter refuses every chat if there is no template. flag is the one that gives it.
func (t text) formatter(flag string) prompt.ChatFormatter {
	if t.template != nil {
		return t.template.Format
	}
	refusal := invalid.Field("messages", "the model has no usable chat template: start the server with %s", flag)
	if t.templateErr != nil {
		refusal = invalid.Field("messages", "the model has no usable chat template, since its own is faulty, as the server's log says: start the server with %s", flag)
	}
	return func(context.Context, *prompt.Chat, int) (prompt.Input, error) { return prompt.Input{}, refusal }
}

// endTokens adds the tokenizer's eos_token to the checkpoint's.
func (t text) endTokens(checkpoint []int32, vocabulary int) []int32 {
	if t.tokenizer == nil {
		return checkpoint
	}
	name, named := t.tokenizer.NamedTokens()["eos_token"]
	id, known := t.tokenizer.TokenID(name)
	if !named || !known || int(id) >= vocabulary || slices.Contains(checkpoint, id) {
		return checkpoint
	}
	return append(slices.Clone(checkpoint), id)
}

// splitProbe shows a tokenizer's rules for spaces, digits, case and accents.
const splitProbe = " It's  12345,\n\nÉCOLE e\u0301tat: naïveCase\t🙂 "

// digest covers the template, the vocabulary, and how the tokenizer splits a text.
func (t text) digest() string {
	hash := sha256.New()
	if t.template != nil {
		fmt.Fprintf(hash, "%q", t.template.Source()+t.template.ToolUseSource())
	}
	if t.tokenizer != nil {
		ids, _ := t.tokenizer.Encode(splitProbe, true)
		fmt.Fprint(hash, ids, t.tokenizer.NamedTokens())
		for id := range int32(t.tokenizer.Size()) {
			hash.Write(append([]byte(t.tokenizer.TokenText(id)), 0))
		}
	}
	return fmt.Sprintf("%x", hash.Sum(nil))
}
