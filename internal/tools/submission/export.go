package submission

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"
	"sync"

	"bora/internal/tools/arena"
	"bora/internal/tools/inorder"
	"bora/internal/tools/pairs"
	"bora/internal/tools/submission/records"
)

// Exported counts the arena's votes by what became of them.
type Exported struct {
	pairs.Tally
	// Submission has the settings that shaped the pairs. It is empty if none did.
	Submission string
	// Even are the ties and the choices between equal replies, which show no preference.
	Even        int
	WithoutText int
	// Empty had a side without a reply.
	Empty int
	// AsChats are among the pairs, and WithoutUser are not. Both are from ballots of schema 2, which
	// kept a conversation as messages, and took its user for the bot if their names were equal.
	AsChats, WithoutUser int
}

func (e Exported) String() string {
	text := e.Tally.String()
	if e.Submission != "" {
		text += "\nthe model and its settings are those of " + e.Submission
	}
	for _, group := range []struct {
		count int
		what  string
	}{
		{e.AsChats, "exported as chats: %d older votes, which kept no names or white space"},
		{e.Even, "left out: %d ties or equal replies"},
		{e.Empty, "left out: %d votes on an empty reply"},
		{e.WithoutText, "left out: %d votes from an arena without --keep-conversations"},
		{e.WithoutUser, "left out: %d older votes without a user's message, as when both names were equal"},
	} {
		if group.count > 0 {
			text += "\n" + fmt.Sprintf(group.what, group.count)
		}
	}
	return text
}

// Export writes the arena's votes as preference pairs, one a line. It needs no server and no weights.
func Export(ctx context.Context, store *records.Store, options ExportOptions, w io.Writer) (result Exported, err error) {
	learner := sync.OnceValues(func() (*learner, error) { return openLearner(ctx, store, options) })
	// A mistake in the options shows even if there are no votes.
	if options.Submission != "" {
		if _, err := learner(); err != nil {
			return result, err
		}
	}
	stopped := errors.New("no more votes are wanted")
	votes := func(yield func(records.Voted, error) bool) {
		err := store.EachVoted(func(voted records.Voted) error {
			if count := result.leftOut(voted); count != nil {
				*count++
			} else if !yield(voted, nil) {
				return stopped
			}
			return nil
		})
		if err != nil && !errors.Is(err, stopped) {
			yield(records.Voted{}, err)
		}
	}
	type made struct {
		pairs.Result
		submission string
		older      bool
	}
	buffer := bufio.NewWriterSize(w, 1<<16)
	err = inorder.Map(ctx, votes, runtime.GOMAXPROCS(0), func(ctx context.Context, voted records.Voted) (made, error) {
		l, err := learner()
		if err != nil {
			return made{}, err
		}
		pair, err := l.pair(ctx, voted)
		return made{pair, l.ID, voted.Texts.Unfinished == nil}, err
	}, func(m made) error {
		result.Add(m.Result)
		switch result.Submission = m.submission; {
		case m.Line == nil && m.Refusal == "":
			result.Even++
		case m.Line != nil && m.older:
			result.AsChats++
		}
		_, err := buffer.Write(m.Line)
		return err
	})
	return result, cmp.Or(err, buffer.Flush(), result.Err())
}

// leftOut returns the count that a vote belongs to, or nil if it shows a preference.
func (e *Exported) leftOut(voted records.Voted) *int {
	texts := voted.Texts
	if texts == nil {
		return &e.WithoutText
	}
	has := func(role string) bool {
		return slices.ContainsFunc(texts.Prompt, func(m arena.Message) bool { return m.Role == role })
	}
	// The voter saw no white space.
	switch a, b := strings.TrimSpace(texts.Replies[0]), strings.TrimSpace(texts.Replies[1]); {
	case voted.Choice == arena.Tie || a == b:
		return &e.Even
	case a == "" || b == "":
		return &e.Empty
	case texts.Unfinished == nil && has("assistant") && !has("user"):
		return &e.WithoutUser
	}
	return nil
}
