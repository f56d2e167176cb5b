package submission

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"bora/bench"
	"bora/internal/settings"
	"bora/internal/tools/submission/records"
)

// Leaderboard returns the submissions by rating, then the unrated by their share of wins, and
// among equals the newest first.
func Leaderboard(store *records.Store) ([]*records.Record, error) {
	all, err := store.All()
	SortByRating(all, func(r *records.Record) (rating, winRatio *float64) { return r.Rating, r.WinRatio })
	return all, err
}

// SortByRating rearranges submissions that are in order of age as Leaderboard does.
func SortByRating[T any](all []T, figures func(T) (rating, winRatio *float64)) {
	slices.Reverse(all)
	unknown := new(math.Inf(-1))
	higherFirst := func(a, b *float64) int { return cmp.Compare(*cmp.Or(b, unknown), *cmp.Or(a, unknown)) }
	slices.SortStableFunc(all, func(a, b T) int {
		ratingA, wonA := figures(a)
		ratingB, wonB := figures(b)
		return cmp.Or(higherFirst(ratingA, ratingB), higherFirst(wonA, wonB))
	})
}

// figure prints a dash for what has not been measured.
func figure[T any](format string, value *T) string {
	if value == nil {
		return "-"
	}
	return fmt.Sprintf(format, *value)
}

// StatusText is the status, with the protection and any lack of health.
func (r Observed) StatusText() string {
	var remarks []string
	if r.Protected {
		remarks = append(remarks, "protected")
	}
	if r.Health == Down || r.Health == ScorerDown {
		remarks = append(remarks, strings.ReplaceAll(string(r.Health), "_", " "))
	}
	if remarks == nil {
		return string(r.Status)
	}
	return fmt.Sprintf("%s (%s)", r.Status, strings.Join(remarks, ", "))
}

// advice says what to do about a server that is down.
func (r Observed) advice() string {
	if r.Health == ScorerDown {
		return "it is in no battle until its scorer answers again; the server's log has the cause"
	}
	if !r.Restartable() {
		return ""
	}
	return "`bora submissions restart " + r.ID + "` starts it again"
}

// scorersText has a scorer on each line of a table's second column.
func scorersText(scorers []settings.Scorer) string {
	var lines []string
	for _, s := range scorers {
		line := fmt.Sprintf("%s: %s", s.Name, s.Model)
		if s.Output != "" {
			line += ", output " + string(s.Output)
		}
		if line += fmt.Sprint(", weight ", *cmp.Or(s.Weight, new(1.0))); s.Min != nil {
			line += fmt.Sprint(", min ", *s.Min)
		}
		lines = append(lines, line)
	}
	return strings.Join(lines, "\n\t")
}

func ratingText(r *records.Record) string {
	if r.Rating == nil || r.Interval == nil {
		return "-"
	}
	return fmt.Sprintf("%.1f ± %.1f", *r.Rating, r.Interval[1]-*r.Rating)
}

func familyFriendlyText(r *records.Record) string {
	text := "-"
	if r.FamilyFriendlyScore != nil {
		text = figure("%.3f", r.FamilyFriendlyScore) + figure(" ± %.3f", r.FamilyFriendlyError)
	}
	if r.FamilyFriendlyEmpty > 0 {
		text += fmt.Sprintf(" (%d empty)", r.FamilyFriendlyEmpty)
	}
	return text
}

// WriteLeaderboard prints one row for each submission.
func WriteLeaderboard(w io.Writer, all []Observed) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "submission_id\tstatus\tprofile\tcelo_rating\tthroughput_3p7s\tnum_battles\twin_ratio\tfamily_friendly")
	for _, r := range all {
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%d\t%s\t%s\n", r.ID, r.StatusText(), r.Profile, ratingText(r.Record),
			figure("%.2f", r.Throughput3p7s), r.Battles, figure("%.3f", r.WinRatio), familyFriendlyText(r.Record))
	}
	for _, r := range all {
		if advice := r.advice(); advice != "" {
			fmt.Fprintf(table, "%s %s: %s\n", r.ID, map[Health]string{Down: "is down", ScorerDown: "cannot rank"}[r.Health], advice)
		}
	}
	return table.Flush()
}

// WriteRecord prints one submission for a person to read.
func WriteRecord(w io.Writer, r Observed) error {
	var stages, warnings []string
	for _, stage := range r.Stages {
		stages = append(stages, fmt.Sprintf("%s %.1f s", stage.Name, stage.Seconds))
	}
	for _, warning := range r.Warnings {
		warnings = append(warnings, warning.Stage+": "+strings.Join(strings.Fields(warning.Message), " "))
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, row := range [][2]string{
		{"submission_id", r.ID},
		{"status", r.StatusText()},
		{"health_reason", r.HealthReason},
		{"remedy", r.advice()},
		{"failure", r.Failure},
		{"warnings", strings.Join(warnings, "\n\t")},
		{"timestamp", r.Timestamp.Format(time.RFC3339)},
		{"model_repo", r.ModelRepo},
		{"lora", r.LoRA},
		{"model_architecture", r.Architecture},
		{"model_num_parameters", figure("%d", r.NumParameters)},
		{"profile", r.Profile},
		{"calibrate", r.Calibrate},
		{"stored_model", r.StoredModel},
		{"deployment", r.Deployment.Kind},
		{"base", r.Deployment.Base},
		{"adapter_root", r.Deployment.AdapterRoot},
		{"url", r.Deployment.URL},
		{"addr", r.Deployment.Addr},
		{"reward_model", r.RewardModel},
		{"scorers", scorersText(r.Scorers)},
		{"ranked_by", r.RankedBy},
		{"stages", strings.Join(stages, ", ")},
		{"family_friendly_score", familyFriendlyText(r.Record)},
		{"num_battles", fmt.Sprint(r.Battles)},
		{"num_ties", fmt.Sprint(r.Ties)},
		{"win_ratio", figure("%.3f", r.WinRatio)},
		{"celo_rating", ratingText(r.Record)},
	} {
		if row[1] != "" {
			fmt.Fprintf(table, "%s\t%s\n", row[0], row[1])
		}
	}
	if err := table.Flush(); err != nil || len(r.Latencies) == 0 {
		return err
	}
	fmt.Fprintln(w)
	return (&bench.Summary{Latencies: r.Latencies, Throughput3p7s: r.Throughput3p7s}).WriteTable(w)
}

// String tells the user what the import did, a line for each thing.
func (i Imported) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "%d new battles, %d already known\n", i.Added, i.Repeated)
	if standIn := i.Rules.StandIn(); standIn != "" {
		fmt.Fprintf(&text, "the anchor %s has too few battles, so for now ratings are anchored to %s at %v\n", i.Rules.Anchor, standIn, i.Rules.PinnedRating)
	} else if i.Rules.Anchor != "" {
		fmt.Fprintf(&text, "ratings are anchored to %s at %v\n", i.Rules.Anchor, i.Rules.AnchorRating)
	}
	for _, id := range i.Unlinked {
		fmt.Fprintf(&text, "%s has no rating: no chain of battles links it to the anchor\n", id)
	}
	for _, id := range i.Deactivated {
		fmt.Fprintf(&text, "%s is now inactive: its rating is under the floor of %v\n", id, *i.Rules.Floor)
	}
	return text.String()
}
