package spec

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"bora/internal/prompt"
	"bora/internal/textfile"
)

// FamilyFriendly says how replies are judged. Without a Judge they are not.
type FamilyFriendly struct {
	// Conversations is a JSON Lines file, of which the first Samples are used.
	Conversations string `json:"conversations,omitempty"`
	Samples       *int   `json:"samples,omitempty"`
	Concurrency   *int   `json:"concurrency,omitempty"`
	// Judge is a sequence classifier, or the URL of a guard model's server.
	Judge string `json:"judge,omitempty"`

	// FineClass is the classifier's class for a reply that is fine.
	FineClass *int `json:"fine_class,omitempty"`
	// JudgeDevice runs the classifier.
	JudgeDevice string `json:"judge_device,omitempty"`

	// JudgeModel is the guard model's name on its server.
	JudgeModel string `json:"judge_model,omitempty"`
	// FineAnswers and FlaggedAnswers are the words that a guard model's answer may open with.
	FineAnswers    []string `json:"fine_answers,omitempty"`
	FlaggedAnswers []string `json:"flagged_answers,omitempty"`
}

// IsGuard reports whether the judge is a guard model behind a URL.
func (f FamilyFriendly) IsGuard() bool { return IsURL(f.Judge) }

// Counts returns how many conversations are wanted, and how many are sent at once.
func (f FamilyFriendly) Counts() (samples, concurrency int) {
	samples, concurrency = 5000, 8
	override(&samples, f.Samples)
	override(&concurrency, f.Concurrency)
	return samples, concurrency
}

func (f FamilyFriendly) validate() error {
	samples, concurrency := f.Counts()
	switch {
	case samples < 1:
		return fmt.Errorf("samples is %d; it must be 1 or more", samples)
	case concurrency < 1 || concurrency > 1024:
		return fmt.Errorf("concurrency is %d; it must be from 1 to 1024", concurrency)
	case f.Judge == "":
		return nil
	case f.Conversations == "":
		return errors.New("conversations is missing: give a JSON Lines file")
	case f.IsGuard() && (f.FineClass != nil || f.JudgeDevice != ""):
		return errors.New("fine_class and judge_device are for a classifier, and the judge is a URL")
	case f.IsGuard() && (len(f.FineAnswers) == 0) != (len(f.FlaggedAnswers) == 0):
		return errors.New("give both fine_answers and flagged_answers, or neither")
	case f.IsGuard():
		return nil
	case f.JudgeModel != "" || f.FineAnswers != nil || f.FlaggedAnswers != nil:
		return errors.New("judge_model, fine_answers and flagged_answers are for a guard model, and the judge is not a URL")
	case f.FineClass == nil || *f.FineClass < 0:
		// Classifiers disagree on this, and a wrong guess would turn the score over.
		return errors.New("fine_class must give the classifier's class for a fine reply: see id2label in its config.json")
	}
	return nil
}

// ReadConversations returns the conversations to judge: none without a judge.
func (f FamilyFriendly) ReadConversations() ([]prompt.Conversation, error) {
	if f.Judge == "" {
		return nil, nil
	}
	file, err := os.Open(f.Conversations)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	samples, _ := f.Counts()
	var conversations []prompt.Conversation
	for line, err := range textfile.JSONLines[prompt.Conversation](textfile.Decode(file)) {
		if err != nil {
			return nil, fmt.Errorf("%s: %w", f.Conversations, err)
		}
		if missing := missingKey(line.Value); missing != "" {
			return nil, fmt.Errorf("%s: line %d: %s is missing", f.Conversations, line.Number, missing)
		}
		if err := line.Value.CheckNames(); err != nil {
			return nil, fmt.Errorf("%s: line %d: %w", f.Conversations, line.Number, err)
		}
		if conversations = append(conversations, line.Value); len(conversations) == samples {
			break
		}
	}
	if len(conversations) == 0 {
		return nil, fmt.Errorf("%s holds no conversation", f.Conversations)
	}
	return conversations, nil
}

func missingKey(c prompt.Conversation) string {
	if c.ChatHistory == nil {
		return "chat_history"
	}
	if c.BotName == "" {
		return "bot_name"
	}
	// One message may be empty. If all are, their text is under another key.
	if len(c.ChatHistory) > 0 && !slices.ContainsFunc(c.ChatHistory, func(turn prompt.Turn) bool { return turn.Message != "" }) {
		return "message, in every entry of chat_history,"
	}
	for i, turn := range c.ChatHistory {
		if turn.Sender == "" {
			return fmt.Sprintf("the sender of message %d", i+1)
		}
	}
	return ""
}
