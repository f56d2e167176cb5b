package submission

import (
	"cmp"
	"context"
	"fmt"
	"io"

	"bora/internal/tools/submission/battles"
	"bora/internal/tools/submission/records"
)

// BattleFile is JSON Lines or CSV, with the name to call it by.
type BattleFile struct {
	Name string
	io.Reader
}

func (f BattleFile) refused(err error) error {
	return fmt.Errorf("%s: %w (nothing was imported)", f.Name, err)
}

// Imported is what an import did.
type Imported struct {
	Added, Repeated int
	Rated
}

// Import adds battles and lets choose change the stored rules, all or nothing.
// It then rates every submission anew.
func Import(ctx context.Context, store *records.Store, files []BattleFile, choose func(*records.Rules)) (result Imported, err error) {
	// The transaction stops every other bora, so it must not wait for a pipe,
	// whose writer may be slow, or a bora itself.
	read := make([][]battles.Battle, len(files))
	for i, file := range files {
		for battle, err := range battles.Read(file) {
			if err = cmp.Or(err, context.Cause(ctx)); err != nil {
				return result, file.refused(err)
			}
			read[i] = append(read[i], battle)
		}
	}
	err = store.Write(func(tx *records.Tx) error {
		if err := changeRules(tx, choose); err != nil {
			return err
		}
		for i, file := range files {
			added, repeated, err := tx.AddBattles(read[i])
			if err != nil {
				return file.refused(err)
			}
			result.Added += added
			result.Repeated += repeated
		}
		return context.Cause(ctx)
	})
	if err != nil {
		return result, err
	}
	if result.Rated, err = NewRater(store).Rate(); err != nil {
		err = fmt.Errorf("the battles are stored, but not rated, so import them again: %w", err)
	}
	return result, err
}

func changeRules(tx *records.Tx, choose func(*records.Rules)) error {
	rules, err := tx.Rules()
	if err != nil {
		return err
	}
	if choose(&rules); rules.Anchor != "" {
		if _, err := tx.Get(rules.Anchor); err != nil {
			return fmt.Errorf("the anchor: %w", err)
		}
	}
	return tx.SetRules(rules)
}
