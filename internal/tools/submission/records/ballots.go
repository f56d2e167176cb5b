package records

import (
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"bora/internal/prompt"
	"bora/internal/tools/arena"
	"bora/internal/tools/submission/battles"
)

// Texts are what a user said, and what the submissions replied.
type Texts struct {
	// Prompt is a chat's messages. It is nil for a Conversation.
	Prompt       []arena.Message      `json:"prompt,omitempty"`
	Conversation *prompt.Conversation `json:"conversation,omitempty"`
	Replies      [2]string            `json:"replies"`
	Thoughts     [2]string            `json:"thoughts,omitzero"`
	// Unfinished is as in arena.Reply. It is nil in a ballot of schema 2, which has its replies
	// trimmed, and a conversation only as the messages of Input.Chat.
	Unfinished *[2]bool `json:"unfinished,omitempty"`
}

// NewTexts keeps all that a pair for training is made from.
func NewTexts(input arena.Input, replies [2]arena.Reply) *Texts {
	return &Texts{
		Prompt: input.Messages, Conversation: input.Conversation,
		Replies: [2]string{replies[0].Text, replies[1].Text}, Thoughts: [2]string{replies[0].Reasoning, replies[1].Reasoning},
		Unfinished: &[2]bool{replies[0].Unfinished, replies[1].Unfinished},
	}
}

// AddBallot lets a battle between two submissions be voted on until it expires. texts may be nil.
func (s *Store) AddBallot(id string, sides [2]string, texts *Texts, expires time.Time) error {
	data, err := json.Marshal(texts)
	if err == nil {
		_, err = s.db.Exec("INSERT INTO ballots VALUES (?, ?, ?, ?, nullif(?, 'null'))", id, sides[0], sides[1], expires.Unix(), string(data))
	}
	return err
}

// choiceOnRecord is the arena.Choice of a ballot that is joined with its battle, or empty without one.
const choiceOnRecord = "CASE WHEN winner IS NULL THEN '' WHEN tie THEN 'tie' WHEN winner = a THEN 'a' ELSE 'b' END"

// Vote makes a battle of a ballot, and returns once that is on the disk. The same
// vote again changes nothing.
func (s *Store) Vote(id string, choice arena.Choice, now time.Time) (arena.Receipt, error) {
	return write(s, func(tx *Tx) (receipt arena.Receipt, err error) {
		a, b := &receipt.Submissions[0], &receipt.Submissions[1]
		err = tx.sql.QueryRow("SELECT a, b, "+choiceOnRecord+
			" FROM ballots LEFT JOIN battles USING (id) WHERE id = ? AND (expires IS NULL OR expires > ?)", id, now.Unix(),
		).Scan(a, b, &receipt.Choice)
		switch {
		case errors.Is(err, sql.ErrNoRows):
			return receipt, arena.ErrUnknownBattle
		case err != nil:
			return receipt, err
		case receipt.Choice == choice:
			receipt.Repeated = true
			return receipt, nil
		case receipt.Choice != "":
			return receipt, arena.ErrVotedOtherwise
		}
		receipt.Choice = choice
		vote := battles.Battle{Winner: *a, Loser: *b, Tie: choice == arena.Tie}
		if choice == arena.B {
			vote.Winner, vote.Loser = *b, *a
		}
		if _, err = tx.sql.Exec("INSERT INTO battles VALUES (?, ?, ?, ?)", id, vote.Winner, vote.Loser, vote.Tie); err == nil {
			_, err = tx.sql.Exec("UPDATE ballots SET expires = NULL WHERE id = ?", id)
		}
		return receipt, err
	})
}

// ExpireBallots deletes those that got no vote in time, with their texts. Votes pass between its steps.
func (s *Store) ExpireBallots(now time.Time) error {
	for {
		result, err := s.db.Exec("DELETE FROM ballots WHERE rowid IN (SELECT rowid FROM ballots WHERE expires <= ? LIMIT 64)", now.Unix())
		if err != nil {
			return err
		}
		if deleted, err := result.RowsAffected(); deleted == 0 {
			return err
		}
	}
}

// Voted is a ballot with its vote.
type Voted struct {
	// Texts is nil unless they were kept.
	Texts  *Texts
	Choice arena.Choice
	// Sides are the submissions, in the order of the replies.
	Sides [2]string
}

// EachVoted visits the ballots that have a vote, oldest first. visit runs between
// transactions, so it may be slow.
func (s *Store) EachVoted(visit func(Voted) error) error {
	type ballot struct {
		id    string
		texts []byte
		Voted
	}
	_, err := pages(s, 0, `SELECT ballots.rowid, id, coalesce(texts, 'null'), a, b, `+choiceOnRecord+`
		FROM ballots CROSS JOIN battles USING (id) WHERE ballots.rowid > ? ORDER BY ballots.rowid LIMIT 64`,
		func(b *ballot) []any { return []any{&b.id, &b.texts, &b.Sides[0], &b.Sides[1], &b.Choice} },
		func(b ballot) error {
			if err := json.Unmarshal(b.texts, &b.Texts); err != nil {
				return fmt.Errorf("ballot %s: %w", b.id, err)
			}
			return visit(b.Voted)
		})
	return err
}
