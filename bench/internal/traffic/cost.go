package traffic

import (
	"errors"
	"math"
	"strings"
)

// Cost is how many tokens a server makes of a chat, with its own tokenizer and templates.
type Cost struct {
	// frame is a prompt of one message, less that message's words.
	frame float64
	// templates is what a reply and the next message add, less their words.
	templates float64
	word      float64
}

// MeasureCost has count ask the server for the prompt tokens of three short chats.
func MeasureCost(count func(*Chat) (int, error)) (Cost, error) {
	const extraWords = 20
	first := words[0]
	long := []string{first}
	for i := range extraWords {
		long = append(long, words[i*len(words)/extraWords])
	}
	var tokens [3]float64
	for i, messages := range [][]string{{first}, {first, first, first}, {strings.Join(long, " ")}} {
		counted, err := count(&Chat{messages: messages})
		if err != nil {
			return Cost{}, err
		} else if counted == 0 {
			return Cost{}, errors.New("the server does not tell how many tokens a prompt has")
		}
		tokens[i] = float64(counted)
	}
	oneWord, threeMessages, manyWords := tokens[0], tokens[1], tokens[2]
	if manyWords <= oneWord {
		return Cost{}, errors.New("a longer message did not make a longer prompt: the server's context is too small")
	}
	word := (manyWords - oneWord) / extraWords
	return Cost{frame: oneWord - word, templates: threeMessages - oneWord - 2*word, word: word}, nil
}

func (c Cost) wordsFor(tokens float64) int { return max(1, int(math.Round(tokens/c.word))) }

// Shape is the size of a chat's turns.
type Shape struct {
	Cost
	// MessageWords is the length of a user's message.
	MessageWords int
	replyWords   int
}

// Shape makes a turn add about turnTokens, of which replyTokens are the bot's.
func (c Cost) Shape(turnTokens, replyTokens int) Shape {
	return Shape{c, c.wordsFor(float64(turnTokens-replyTokens) - c.templates), c.wordsFor(float64(replyTokens))}
}

func (s Shape) turnTokens() float64 {
	return max(1, s.templates+s.word*float64(s.MessageWords+s.replyWords))
}
