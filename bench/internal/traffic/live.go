package traffic

import (
	"fmt"
	"math"
	"math/rand/v2"
)

// Window is how much of a chat the model sees, in tokens.
type Window struct {
	Tokens int
	// Step is how far the window's start moves at once. With 0 it slides at every turn.
	Step int
	// ClientCuts has the chat drop its own oldest turns. Otherwise it grows, and the server cuts it.
	ClientCuts bool
}

// Live is a chat that had outgrown its window before the run began.
type Live struct {
	Chat
	shape  Shape
	window Window
	// tokens is the expected length of the next prompt, were nothing cut from it.
	tokens float64
}

// NewLive makes up a past for a chat, which ends at a random point between two steps of the window.
func NewLive(shape Shape, window Window) *Live {
	// As in Bora's formatter, since a step near the window's size would leave only the last message.
	window.Step = min(window.Step, window.Tokens-window.Tokens/4)
	length := float64(window.Tokens) - rand.Float64()*float64(window.Step)
	if !window.ClientCuts {
		// The margin covers the step, and any error of the estimate.
		length += float64(window.Step + window.Tokens/4)
	}
	chat := &Live{shape: shape, window: window, tokens: shape.frame + shape.word*float64(shape.MessageWords)}
	turns := max(0, int((length-chat.tokens)/shape.turnTokens()))
	chat.tokens += float64(turns) * shape.turnTokens()
	// The first message makes up the rest.
	extra := max(0, int((length-chat.tokens)/shape.word))
	for range turns {
		chat.messages = append(chat.messages, message(shape.MessageWords+extra), message(shape.replyWords))
		chat.tokens, extra = chat.tokens+shape.word*float64(extra), 0
	}
	return chat
}

// Ask adds the user's next message.
func (l *Live) Ask() {
	l.Chat.Ask(l.shape.MessageWords)
	excess, turn := l.tokens-float64(l.window.Tokens), l.shape.turnTokens()
	if !l.window.ClientCuts || excess <= 0 {
		return
	}
	// Whole turns go, since many templates want the user first and the roles to alternate.
	dropped := min(int(max(math.Round(float64(l.window.Step)/turn), math.Ceil(excess/turn))), len(l.messages)/2)
	l.messages = l.messages[2*dropped:]
	l.tokens -= float64(dropped) * turn
}

// Answer adds the reply to a prompt in which the server counted promptTokens.
func (l *Live) Answer(text string, promptTokens int) error {
	turn := l.shape.turnTokens()
	if l.window.ClientCuts && float64(promptTokens) < 0.75*l.tokens-turn {
		return fmt.Errorf("the server used %d prompt tokens of a chat that has about %.0f", promptTokens, l.tokens)
	}
	l.Chat.Answer(l.shape.Reply(text))
	l.tokens = float64(promptTokens) + turn
	return nil
}
