package records

import (
	"database/sql"
	"encoding/json"
	"fmt"
	"strings"
)

func (tx *Tx) selectRecords(where string, args ...any) ([]*Record, error) {
	found := []*Record{}
	err := tx.rows(func(row *sql.Rows) error {
		var data []byte
		if err := row.Scan(&data); err != nil {
			return err
		}
		record := &Record{}
		found = append(found, record)
		return json.Unmarshal(data, record)
	}, "SELECT record FROM submissions WHERE "+where+" ORDER BY rowid", args...)
	return found, err
}

// All returns every submission, oldest first.
func (tx *Tx) All() ([]*Record, error) { return tx.selectRecords("true") }

// All returns every submission, oldest first.
func (s *Store) All() ([]*Record, error) { return query(s, (*Tx).All) }

// Get returns one submission.
func (tx *Tx) Get(id string) (*Record, error) {
	found, err := tx.selectRecords("id = ?", id)
	if err != nil {
		return nil, err
	}
	if len(found) == 0 {
		return nil, unknown(id)
	}
	return found[0], nil
}

// Get returns one submission.
func (s *Store) Get(id string) (*Record, error) {
	return query(s, func(tx *Tx) (*Record, error) { return tx.Get(id) })
}

func unknown(id string) error {
	return fmt.Errorf("there is no submission %q; `bora submissions list` shows them all", id)
}

// Put stores a changed record.
func (tx *Tx) Put(record *Record) error {
	data, err := json.Marshal(record)
	if err == nil {
		_, err = tx.sql.Exec("UPDATE submissions SET record = ?1 WHERE id = ?2 AND record != ?1", string(data), record.ID)
	}
	return err
}

// Update changes a record without undoing what other processes have changed, and returns it.
func (s *Store) Update(id string, change func(*Record)) (*Record, error) {
	return query(s, func(tx *Tx) (*Record, error) {
		record, err := tx.Get(id)
		if err != nil {
			return nil, err
		}
		change(record)
		return record, tx.Put(record)
	})
}

// ResumeOrAdd returns the pending submission with this fingerprint. If there is
// none, it adds fresh and returns that.
func (s *Store) ResumeOrAdd(fingerprint string, fresh *Record) (*Record, error) {
	return query(s, func(tx *Tx) (*Record, error) {
		pending, err := tx.selectRecords("fingerprint = ? AND record ->> 'status' = ?", fingerprint, Pending)
		if err != nil {
			return nil, err
		}
		if len(pending) > 0 {
			return pending[0], nil
		}
		return fresh, tx.Add(fingerprint, fresh)
	})
}

// Add stores a new record.
func (tx *Tx) Add(fingerprint string, record *Record) error {
	if _, err := tx.sql.Exec("INSERT INTO submissions VALUES (?, ?, '')", record.ID, fingerprint); err != nil {
		return err
	}
	return tx.Put(record)
}

// AddVerdict records the judgement of the reply to one conversation.
func (s *Store) AddVerdict(id string, sample int, reply string, fine bool) error {
	_, err := s.db.Exec("INSERT INTO verdicts VALUES (?, ?, ?, ?)", id, sample, reply, fine)
	return err
}

// Verdict is the judgement of a reply. An empty one is not judged.
type Verdict struct{ Fine, Empty bool }

// Verdicts has those so far, by sample.
func (s *Store) Verdicts(id string) (map[int]Verdict, error) {
	return query(s, func(tx *Tx) (map[int]Verdict, error) {
		verdicts := map[int]Verdict{}
		return verdicts, tx.rows(func(row *sql.Rows) error {
			var sample int
			var reply string
			var fine bool
			err := row.Scan(&sample, &reply, &fine)
			verdicts[sample] = Verdict{fine, strings.TrimSpace(reply) == ""}
			return err
		}, "SELECT sample, reply, fine FROM verdicts WHERE submission = ?", id)
	})
}
