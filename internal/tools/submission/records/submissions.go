package records

import (
	"cmp"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

const selectRecords = `SELECT submissions.rowid, record, coalesce(standing, '{}') FROM submissions LEFT JOIN standings ON submission = id `

// storedRecord is a row of selectRecords.
type storedRecord struct{ record, standing []byte }

func (s storedRecord) decode() (*Record, error) {
	record := &Record{}
	return record, cmp.Or(json.Unmarshal(s.record, record), json.Unmarshal(s.standing, &record.Standing))
}

// find returns the oldest record that meets the condition, or nil.
func (tx *Tx) find(where string, args ...any) (*Record, error) {
	var stored storedRecord
	err := tx.sql.QueryRow(selectRecords+"WHERE "+where+" ORDER BY 1", args...).Scan(new(int64), &stored.record, &stored.standing)
	if errors.Is(err, sql.ErrNoRows) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return stored.decode()
}

// All returns every submission, oldest first.
func (s *Store) All() ([]*Record, error) {
	all := []*Record{}
	_, err := pages(s, 0, selectRecords+"WHERE submissions.rowid > ? ORDER BY 1 LIMIT 64",
		func(stored *storedRecord) []any { return []any{&stored.record, &stored.standing} },
		func(stored storedRecord) error {
			record, err := stored.decode()
			all = append(all, record)
			return err
		})
	return all, err
}

// Get returns one submission.
func (tx *Tx) Get(id string) (*Record, error) {
	found, err := tx.find("id = ?", id)
	if err == nil && found == nil {
		err = unknown(id)
	}
	return found, err
}

// Get returns one submission.
func (s *Store) Get(id string) (*Record, error) {
	return read(s, func(tx *Tx) (*Record, error) { return tx.Get(id) })
}

func unknown(id string) error {
	return fmt.Errorf("there is no submission %q; `bora submissions list` shows them all", id)
}

// Put stores a changed record. Only SetStandings changes its standing.
func (tx *Tx) Put(record *Record) error {
	data, err := json.Marshal(record)
	if err == nil {
		_, err = tx.sql.Exec("UPDATE submissions SET record = ?1 WHERE id = ?2 AND record != ?1", string(data), record.ID)
	}
	return err
}

// Update changes a record without undoing what other processes have changed, and returns it.
func (s *Store) Update(id string, change func(*Record)) (*Record, error) {
	return write(s, func(tx *Tx) (*Record, error) {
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
	return write(s, func(tx *Tx) (*Record, error) {
		pending, err := tx.find("fingerprint = ? AND record ->> 'status' = ?", fingerprint, Pending)
		if err != nil || pending != nil {
			return pending, err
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
	return read(s, func(tx *Tx) (map[int]Verdict, error) {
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
