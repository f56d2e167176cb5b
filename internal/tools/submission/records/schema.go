package records

import "fmt"

// migrations[n] leads from schema version n to n+1. The version is SQLite's
// user_version. A release whose Record has a new field needs a step too, even an empty
// one, or an older release would drop the field when it rewrites a record.
var migrations = []string{`
	CREATE TABLE submissions (
		id          TEXT PRIMARY KEY,
		fingerprint TEXT NOT NULL, -- of what was submitted, to find a run to resume
		record      TEXT NOT NULL  -- JSON
	);
	CREATE TABLE verdicts (
		submission TEXT NOT NULL REFERENCES submissions,
		sample     INTEGER NOT NULL, -- the conversation's place in its file, from 0
		reply      TEXT NOT NULL,
		fine       INTEGER NOT NULL,
		PRIMARY KEY (submission, sample)
	);
	CREATE TABLE battles (
		id     TEXT PRIMARY KEY,
		winner TEXT NOT NULL REFERENCES submissions,
		loser  TEXT NOT NULL REFERENCES submissions
	) WITHOUT ROWID;
	CREATE TABLE rating_rules (
		only_row      INTEGER PRIMARY KEY CHECK (only_row = 1),
		anchor        TEXT REFERENCES submissions,
		anchor_rating REAL NOT NULL,
		floor         REAL
	);
	INSERT INTO rating_rules VALUES (1, NULL, 1000, NULL);
`, `
	ALTER TABLE battles ADD COLUMN tie INTEGER NOT NULL DEFAULT 0;
	-- An id that a CSV spelled 8812.0 is now read as 8812, and must still be known.
	UPDATE OR IGNORE battles SET id = rtrim(rtrim(id, '0'), '.,')
		WHERE (id GLOB '*[0-9][.,]0' OR id GLOB '*[0-9][.,]00') AND ltrim(rtrim(rtrim(id, '0'), '.,'), '-') NOT GLOB '*[^0-9]*';

	-- The arena rates every few seconds, which must not cost a pass over all battles.
	CREATE TABLE tallies (
		winner TEXT NOT NULL,
		loser  TEXT NOT NULL,
		tie    INTEGER NOT NULL,
		count  INTEGER NOT NULL,
		PRIMARY KEY (winner, loser, tie)
	) WITHOUT ROWID;
	INSERT INTO tallies SELECT winner, loser, tie, count(*) FROM battles GROUP BY 1, 2, 3;
	CREATE TRIGGER tally AFTER INSERT ON battles BEGIN
		INSERT INTO tallies VALUES (new.winner, new.loser, new.tie, 1) ON CONFLICT DO UPDATE SET count = count + 1;
	END;

	-- What the arena showed. A vote is the battle of the same id.
	CREATE TABLE ballots (
		id      TEXT PRIMARY KEY,
		a       TEXT NOT NULL REFERENCES submissions,
		b       TEXT NOT NULL REFERENCES submissions,
		expires INTEGER, -- Unix time; null once it has a vote
		texts   TEXT     -- JSON; null unless conversations are kept
	);
	CREATE INDEX open_ballots ON ballots (expires) WHERE expires IS NOT NULL;
`, `
	CREATE TABLE revisions (
		only_row  INTEGER PRIMARY KEY CHECK (only_row = 1),
		records   INTEGER NOT NULL, -- see Revisions
		rated     INTEGER NOT NULL,
		importing INTEGER NOT NULL  -- true only within AddBattles, which tallies for itself
	);
	INSERT INTO revisions VALUES (1, 0, -1, false);

	-- A tally that changes moves to the end, so a reader can ask for what is new to it.
	DROP TRIGGER tally;
	ALTER TABLE tallies RENAME TO former_tallies;
	CREATE TABLE tallies (
		revision INTEGER PRIMARY KEY,
		winner   TEXT NOT NULL,
		loser    TEXT NOT NULL,
		tie      INTEGER NOT NULL,
		count    INTEGER NOT NULL,
		UNIQUE (winner, loser, tie)
	);
	INSERT INTO tallies SELECT NULL, winner, loser, tie, count FROM former_tallies;
	DROP TABLE former_tallies;
	CREATE TRIGGER tally AFTER INSERT ON battles WHEN NOT (SELECT importing FROM revisions) BEGIN
		INSERT INTO tallies VALUES (NULL, new.winner, new.loser, new.tie, 1)
			ON CONFLICT DO UPDATE SET count = count + 1, revision = (SELECT max(revision) + 1 FROM tallies);
	END;

	-- One vote moves every rating, and rewriting every record would keep the next vote waiting.
	CREATE TABLE standings (
		submission TEXT PRIMARY KEY REFERENCES submissions,
		standing   TEXT NOT NULL -- JSON, whose fields replace the record's
	) WITHOUT ROWID;
	INSERT INTO standings SELECT id, json_object(
		'num_battles', record -> 'num_battles', 'num_wins', record -> 'num_wins', 'num_ties', record -> 'num_ties', 'win_ratio', record -> 'win_ratio',
		'celo_rating', record -> 'celo_rating', 'celo_rating_interval', record -> 'celo_rating_interval') FROM submissions;

	ALTER TABLE rating_rules ADD COLUMN pinned TEXT NOT NULL DEFAULT '';
	ALTER TABLE rating_rules ADD COLUMN pinned_rating REAL NOT NULL DEFAULT 0;
	UPDATE rating_rules SET pinned = anchor, pinned_rating = anchor_rating
		WHERE (SELECT record ->> 'celo_rating' FROM submissions WHERE id = anchor) IS NOT NULL;

	CREATE TRIGGER submission_added AFTER INSERT ON submissions BEGIN UPDATE revisions SET records = records + 1; END;
	CREATE TRIGGER submission_changed AFTER UPDATE ON submissions BEGIN UPDATE revisions SET records = records + 1; END;
	CREATE TRIGGER rules_changed AFTER UPDATE ON rating_rules BEGIN UPDATE revisions SET records = records + 1, rated = -1; END;
`}

func (tx *Tx) version() (version int, err error) {
	if err = tx.sql.QueryRow("PRAGMA user_version").Scan(&version); err == nil && (version < 0 || version > len(migrations)) {
		err = fmt.Errorf("the records have schema version %d, and this release reads up to %d", version, len(migrations))
	}
	return version, err
}

// migrate takes the write lock only if there is a step to take.
func (s *Store) migrate() error {
	if version, err := read(s, (*Tx).version); err != nil || version == len(migrations) {
		return err
	}
	return s.Write(func(tx *Tx) error {
		version, err := tx.version()
		for ; err == nil && version < len(migrations); version++ {
			_, err = tx.sql.Exec(fmt.Sprintf("%s; PRAGMA user_version = %d", migrations[version], version+1))
		}
		return err
	})
}
