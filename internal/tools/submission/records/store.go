// Package records keeps submissions, battles, ballots and verdicts in one SQLite file. A
// Store is safe for concurrent use, also by several processes; a Tx belongs to
// the function that it is given to.
package records

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"
	_ "modernc.org/sqlite" // the driver
)

// FileName is the database's name within the data folder.
const FileName = "submissions.db"

// Store is the data folder with its open database.
type Store struct {
	Dir string
	db  *sql.DB
}

// DefaultDir is $XDG_DATA_HOME/bora.
func DefaultDir() (string, error) {
	// The XDG specification says to ignore a relative path.
	if data := os.Getenv("XDG_DATA_HOME"); filepath.IsAbs(data) {
		return filepath.Join(data, "bora"), nil
	}
	home, err := os.UserHomeDir()
	return filepath.Join(home, ".local", "share", "bora"), err
}

// Open opens the database in dir, an absolute path, and creates or upgrades it if need be.
func Open(dir string) (*Store, error) {
	// Replies to users' conversations are kept here.
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	file := filepath.Join(dir, FileName)
	// A long import makes a running submission wait, not fail. SQLite's default
	// journal keeps the records one file, which can be copied. Under it, only
	// "extra" has a commit outlast a power cut. Deleted conversations are overwritten.
	// The cache, of up to 256 MiB, holds a large import until its commit.
	source := url.URL{Scheme: "file", Path: file, RawQuery: url.Values{
		"_txlock": {"immediate"},
		"_pragma": {"busy_timeout(600000)", "foreign_keys(1)", "synchronous(extra)", "secure_delete(1)", "cache_size(-262144)", "temp_store(memory)"},
	}.Encode()}
	db, err := sql.Open("sqlite", source.String())
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(1)
	store := &Store{Dir: dir, db: db}
	if err := store.migrate(); err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", file, err), db.Close())
	}
	return store, nil
}

// Close closes the database.
func (s *Store) Close() error { return s.db.Close() }

// Tx is a transaction, during which no other process writes.
type Tx struct{ sql *sql.Tx }

// Write runs change in a transaction, which an error undoes.
func (s *Store) Write(change func(*Tx) error) error {
	tx, err := s.db.Begin()
	if err != nil {
		return err
	}
	if err := change(&Tx{tx}); err != nil {
		_ = tx.Rollback() // SQLite has often done so itself, and err is the cause
		return err
	}
	return tx.Commit()
}

// write runs one method of Tx in a transaction of its own.
func write[T any](s *Store, method func(*Tx) (T, error)) (result T, err error) {
	err = s.Write(func(tx *Tx) error {
		result, err = method(tx)
		return err
	})
	return result, err
}

// read does the same without the write lock. No commit can pass it, so it must be short.
func read[T any](s *Store, method func(*Tx) (T, error)) (result T, err error) {
	tx, err := s.db.BeginTx(context.Background(), &sql.TxOptions{ReadOnly: true})
	if err != nil {
		return result, err
	}
	defer func() { _ = tx.Rollback() }() // there is nothing to undo
	return method(&Tx{tx})
}

// pages runs a long read as many short ones, between which votes pass and visit runs. The statement
// selects a page of rows in order of a key, which is its first column, after the key that it is
// given. fields says where a row's other columns go. pages returns the last key.
func pages[T any](s *Store, after int64, statement string, fields func(*T) []any, visit func(T) error) (int64, error) {
	var item T
	var page []T
	columns := append([]any{&after}, fields(&item)...)
	for {
		_, err := read(s, func(tx *Tx) (any, error) {
			page = page[:0]
			return nil, tx.rows(func(row *sql.Rows) error {
				err := row.Scan(columns...)
				page = append(page, item)
				return err
			}, statement, after)
		})
		if err != nil || len(page) == 0 {
			return after, err
		}
		for _, item := range page {
			if err := visit(item); err != nil {
				return after, err
			}
		}
	}
}

// rows calls scan for each row of a query.
func (tx *Tx) rows(scan func(*sql.Rows) error, statement string, args ...any) error {
	rows, err := tx.sql.Query(statement, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := scan(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}

// Folder holds a submission's working files and logs.
func (s *Store) Folder(id string) string { return filepath.Join(s.Dir, "submissions", id) }

// Claim keeps other processes from running or tearing down a submission, until
// release is called or this process ends.
func (s *Store) Claim(id string) (release func(), err error) {
	if err := os.MkdirAll(s.Folder(id), 0o700); err != nil {
		return nil, err
	}
	lock := flock.New(filepath.Join(s.Folder(id), "submit.lock"))
	if locked, err := lock.TryLock(); !locked {
		return nil, cmp.Or(err, fmt.Errorf("another bora process is working on %s: wait for it, or stop it", id))
	}
	return func() { lock.Close() }, nil
}
