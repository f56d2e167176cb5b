package records

import (
	"cmp"
	"database/sql"
	"fmt"
	"maps"
	"slices"
	"strings"

	"bora/internal/tools/submission/battles"
	"bora/internal/tools/submission/ratings"
)

// rowsPerInsert share the cost of running a statement.
const rowsPerInsert = 64

// AddBattles stores the battles that are new, and counts those and the repeats. It sorts them.
// An unknown submission, or a known id with another result, is an error.
func (tx *Tx) AddBattles(all []battles.Battle) (added, repeated int, err error) {
	if err := tx.checkSides(all); err != nil {
		return 0, 0, err
	}
	// Rows that come in the order of their table's key go in several times faster. The battles
	// and their tallies have different keys, so the trigger is switched off and each has its turn.
	slices.SortFunc(all, func(a, b battles.Battle) int { return cmp.Or(strings.Compare(a.ID, b.ID), a.Line-b.Line) })
	if _, err := tx.sql.Exec("UPDATE revisions SET importing = true"); err != nil {
		return 0, 0, err
	}
	counts, err := tx.insertBattles(all)
	if err != nil {
		return 0, 0, err
	}
	if err := tx.addToTallies(counts); err != nil {
		return 0, 0, err
	}
	for _, count := range counts {
		added += count
	}
	_, err = tx.sql.Exec("UPDATE revisions SET importing = false")
	return added, len(all) - added, err
}

// addToTallies does as the trigger, for many battles at once.
func (tx *Tx) addToTallies(counts map[ratings.Tally]int) error {
	latest, err := tx.Revisions()
	if err != nil {
		return err
	}
	tallies := slices.SortedFunc(maps.Keys(counts), func(a, b ratings.Tally) int {
		return cmp.Or(strings.Compare(a.Winner, b.Winner), strings.Compare(a.Loser, b.Loser))
	})
	return inChunks(tx, "INSERT INTO tallies VALUES %s ON CONFLICT DO UPDATE SET count = count + excluded.count, revision = excluded.revision", tallies,
		func(t ratings.Tally) []any {
			latest.Tallies++
			return []any{latest.Tallies, t.Winner, t.Loser, t.Tie, counts[t]}
		},
		func(insert *sql.Stmt, _ []ratings.Tally, values []any) error {
			_, err := insert.Exec(values...)
			return err
		})
}

func (tx *Tx) checkSides(all []battles.Battle) error {
	rows, err := tx.sql.Query("SELECT id FROM submissions")
	if err != nil {
		return err
	}
	known := map[string]bool{}
	if err := collectIDs(rows, known); err != nil {
		return err
	}
	for _, b := range all {
		for _, id := range []string{b.Winner, b.Loser} {
			if !known[id] {
				return fmt.Errorf("line %d: %w", b.Line, unknown(id))
			}
		}
	}
	return nil
}

// inChunks has run insert each few rows, by a statement whose %s stands for their values.
func inChunks[T any](tx *Tx, statement string, rows []T, columns func(T) []any, run func(insert *sql.Stmt, some []T, values []any) error) (err error) {
	var insert *sql.Stmt // It ends with its transaction.
	var values []any
	for some := range slices.Chunk(rows, rowsPerInsert) {
		values = values[:0]
		for _, row := range some {
			values = append(values, columns(row)...)
		}
		if insert == nil || len(some) < rowsPerInsert {
			row := ",(" + strings.Repeat(",?", len(values)/len(some))[1:] + ")"
			if insert, err = tx.sql.Prepare(fmt.Sprintf(statement, strings.Repeat(row, len(some))[1:])); err != nil {
				return err
			}
		}
		if err := run(insert, some, values); err != nil {
			return err
		}
	}
	return nil
}

// insertBattles counts those that are new, by tallies that have no Count.
func (tx *Tx) insertBattles(all []battles.Battle) (map[ratings.Tally]int, error) {
	lookUp, err := tx.sql.Prepare("SELECT winner, loser, tie FROM battles WHERE id = ?")
	if err != nil {
		return nil, err
	}
	counts, inserted := map[ratings.Tally]int{}, map[string]bool{}
	return counts, inChunks(tx, "INSERT INTO battles VALUES %s ON CONFLICT (id) DO NOTHING RETURNING id", all,
		func(b battles.Battle) []any { return []any{b.ID, b.Winner, b.Loser, b.Tie} },
		func(insert *sql.Stmt, some []battles.Battle, values []any) error {
			rows, err := insert.Query(values...)
			if err != nil {
				return err
			}
			if err := collectIDs(rows, inserted); err != nil {
				return err
			}
			for _, b := range some {
				var first battles.Battle
				if inserted[b.ID] {
					delete(inserted, b.ID)
					counts[ratings.Tally{Winner: b.Winner, Loser: b.Loser, Tie: b.Tie}]++
				} else if err := lookUp.QueryRow(b.ID).Scan(&first.Winner, &first.Loser, &first.Tie); err != nil {
					return err
				} else if first.Result() != b.Result() {
					return fmt.Errorf("line %d: battle %q is already known with another result: %s", b.Line, b.ID, first.Result())
				}
			}
			return nil
		})
}

// collectIDs closes rows.
func collectIDs(rows *sql.Rows, into map[string]bool) error {
	defer rows.Close()
	for rows.Next() {
		var id string
		if err := rows.Scan(&id); err != nil {
			return err
		}
		into[id] = true
	}
	return rows.Err()
}

// TalliesSince visits the tallies that have changed after a revision, and returns the
// present one. A tally that changes meanwhile is visited again, so the last visits add up
// to the battles of that revision.
func (s *Store) TalliesSince(revision int64, visit func(ratings.Tally)) (int64, error) {
	return pages(s, revision, "SELECT revision, winner, loser, tie, count FROM tallies WHERE revision > ? ORDER BY revision LIMIT 512",
		func(t *ratings.Tally) []any { return []any{&t.Winner, &t.Loser, &t.Tie, &t.Count} },
		func(t ratings.Tally) error { visit(t); return nil })
}
