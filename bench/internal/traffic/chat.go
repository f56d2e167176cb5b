package traffic

import (
	"math/rand/v2"
	"strconv"
	"strings"

	borav1 "bora/proto/bora/v1"
)

const (
	botName  = "Bot"
	userName = "User"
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

// Reply returns text, or made-up words if the reply was withheld or had only hidden tokens. An empty
// message would shorten the turn, and some templates refuse it.
func (s Shape) Reply(text string) string {
	if strings.TrimSpace(text) == "" {
		return message(s.replyWords)
	}
	return text
}

// Chat holds the messages of a user and a bot, who speak in turn. The user is first.
type Chat struct {
	id       string
	messages []string
}

// ID is the same for all of a chat's turns, and unlike any other chat's.
func (c *Chat) ID() string {
	if c.id == "" {
		c.id = strconv.FormatUint(rand.Uint64(), 36)
	}
	return c.id
}

// Ask adds a user's message of that many words.
func (c *Chat) Ask(length int) { c.messages = append(c.messages, message(length)) }

// Answer adds the bot's reply.
func (c *Chat) Answer(text string) { c.messages = append(c.messages, text) }

// Conversation is the chat for Bora's formatter, whose templates put the space before a reply.
func (c *Chat) Conversation() *borav1.Conversation {
	history := make([]*borav1.Turn, len(c.messages))
	for i, text := range c.messages {
		history[i] = &borav1.Turn{Sender: [2]string{userName, botName}[i%2], Message: strings.TrimSpace(text)}
	}
	return &borav1.Conversation{BotName: botName, UserName: userName, ChatHistory: history}
}

// Messages is the chat for a model's own template. Replies stay as they were
// written, so that a server can find their tokens in its cache.
func (c *Chat) Messages() *borav1.Chat {
	messages := make([]*borav1.Message, len(c.messages))
	for i, text := range c.messages {
		messages[i] = &borav1.Message{Role: [2]string{"user", "assistant"}[i%2], Content: text}
	}
	return &borav1.Chat{Messages: messages}
}

// Truncated reports whether the model's input has lost the start of the chat.
func (c *Chat) Truncated(modelInput string) bool {
	return !strings.Contains(modelInput, c.messages[0])
}
