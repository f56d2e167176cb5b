package traffic

import (
	"errors"
	"math"
	"math/rand/v2"
	"strings"

	borav1 "bora/proto/bora/v1"
)

const (
	botName  = "Bot"
	userName = "User"
	// fewestWords keeps a chat's first message unlike any later text.
	fewestWords = 5
)

// Common words, which are one token each in a real vocabulary.
var words = strings.Fields(`
	time year people way day man thing woman life child world school state family group country
	problem hand part place case week company system question work night point home water room
	mother area money story fact month book eye job word side kind head house friend father power
	hour game line end law car city name team minute idea body back face level door health art war
	party result change morning reason girl moment air teacher force river music light road tree`)

func message(length int) string {
	chosen := make([]string, length)
	for i := range chosen {
		chosen[i] = words[rand.IntN(len(words))]
	}
	return strings.Join(chosen, " ")
}

// Chat is a conversation that is sent whole at every turn.
type Chat struct{ history []*borav1.Turn }

// Ask adds a user's message of that many words and returns the whole conversation.
func (c *Chat) Ask(length int) *borav1.Conversation {
	c.history = append(c.history, &borav1.Turn{Sender: userName, Message: message(length)})
	return &borav1.Conversation{BotName: botName, UserName: userName, ChatHistory: c.history}
}

// Answer adds the bot's reply, as a chat product would show it.
func (c *Chat) Answer(text string) {
	c.history = append(c.history, &borav1.Turn{Sender: botName, Message: strings.TrimSpace(text)})
}

// Truncated reports whether the model's input has lost the start of the chat.
func (c *Chat) Truncated(modelInput string) bool {
	return !strings.Contains(modelInput, c.history[0].Message)
}

// MessageLength returns how many words a user's message needs for a turn to add
// about turnTokens, of which replyTokens are the bot's. count asks the server
// how many tokens a conversation has, since tokenizer and templates are its own.
func MessageLength(turnTokens, replyTokens int, count func(*borav1.Conversation) (int, error)) (int, error) {
	const extraWords = 20
	var short, long Chat
	oneWord, err1 := count(short.Ask(1))
	short.Answer(message(1))
	threeMessages, err2 := count(short.Ask(1))
	manyWords, err3 := count(long.Ask(1 + extraWords))
	for _, err := range []error{err1, err2, err3} {
		if err != nil {
			return 0, err
		}
	}
	if manyWords <= oneWord {
		return 0, errors.New("a longer message did not make a longer prompt: raise input_tokens")
	}
	perWord := float64(manyWords-oneWord) / extraWords
	templates := float64(threeMessages-oneWord) - 2*perWord
	return max(fewestWords, int(math.Round((float64(turnTokens-replyTokens)-templates)/perWord))), nil
}
