package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"bora/bench"
)

func init() { subcommands = append(subcommands, newProfileCommand) }

type profileCommand struct {
	options      bench.ProfileOptions
	server       *targetFlags
	think        float64
	truncateStep int
	label        string
	summaryFile  string
	reportFile   string
}

func newProfileCommand() *cobra.Command {
	p := &profileCommand{}
	command := &cobra.Command{
		Use:   "profile [SUMMARY.json ...]",
		Short: "Measure latency and throughput at several batch sizes",
		Long: `Measure latency and throughput at several batch sizes. A batch size is that many
clients, each sending its next request when the last returns. With --turns and
--think it is that many live chats, whose clients pause between turns.

Summaries given as arguments are plotted in the --report. With them, nothing is
measured unless --addr, --url or --model is given too.`,
		Example: `  bora profile --best_of_n 8 --auto_batch 5 --batches 1,5,10,15 --samples 200 --summary bora.json
  bora profile --url http://127.0.0.1:8000 --summary vllm.json
  bora profile --turns 3 --think 30 --input-tokens 1216 --truncate-step 384
  bora profile --report report.html bora.json vllm.json`,
		RunE: p.run,
	}
	flags, defaults := command.Flags(), bench.DefaultSettings()
	flags.IntSliceVar(&p.options.Batches, "batches", defaults.Batches, "batch `sizes` to walk through; the default grows with --think")
	flags.Float64Var(&p.options.AutoBatch, "auto-batch", 0,
		"stop once mean latency passes this many `seconds`, then fill in more sizes (default 5 without --batches)")
	flags.IntVar(&p.options.Samples, "samples", defaults.Samples, "requests counted at each batch size")
	flags.IntVar(&p.options.Warmup, "warmup", defaults.Warmup, "uncounted requests that each client sends first")
	flags.IntVar(&p.options.Turns, "turns", 0, "have each client hold a growing chat of this many turns, in place of --samples")
	flags.Float64Var(&p.think, "think", 0,
		"with --turns: hold live chats, which start with full windows and pause this many `seconds` on average between turns")
	flags.IntVar(&p.options.TurnTokens, "turn-tokens", bench.DefaultLiveSettings(0, 0).TurnTokens, "with --turns: about how many tokens a message and its reply add")
	flags.IntVar(&p.truncateStep, "truncate-step", 0, "with --turns: how many tokens the window moves at once (default: the server's truncate_step, or 384 with --url)")
	flags.StringSliceVar(&p.options.Names, "names", nil, "spread the clients over these model `names`, such as a server's adapters")
	flags.StringVar(&p.summaryFile, "summary", "", "write the results to this JSON `file`")
	flags.StringVar(&p.reportFile, "report", "", "write a plot to this HTML `file`")
	flags.StringVar(&p.label, "label", "", "this run's name in a report")
	p.server = addTargetFlags(command, &p.options.Workload)
	return command
}

func (p *profileCommand) run(command *cobra.Command, args []string) error {
	files, forServer := p.server.split(args)
	if len(files) > 0 && p.reportFile == "" {
		return fmt.Errorf("unexpected argument %q: summaries are read only for a --report", files[0])
	}
	summaries, err := readSummaries(files)
	if err != nil {
		return err
	}
	if err := errors.Join(checkOutputFile(p.summaryFile), checkOutputFile(p.reportFile)); err != nil {
		return err
	}
	if strings.HasSuffix(p.reportFile, ".json") {
		return fmt.Errorf("--report names the HTML file to write, which would overwrite %s", p.reportFile)
	}
	if len(files) > 0 && len(p.server.chosen()) == 0 {
		if p.summaryFile != "" {
			return errors.New("--summary writes a new run's results: give --addr, --url or --model too")
		}
		return p.writeReport(summaries)
	}

	summary, err := p.measure(command, forServer)
	if summary == nil || len(summary.Latencies) == 0 {
		return err
	}
	return errors.Join(err,
		summary.WriteTable(command.OutOrStdout()), p.writeSummary(summary), p.writeReport(append(summaries, summary)))
}

func (p *profileCommand) measure(command *cobra.Command, forServer []string) (*bench.Summary, error) {
	changed := command.Flags().Changed
	if !changed("batches") && !changed("auto-batch") {
		p.options.AutoBatch = bench.DefaultSettings().AutoBatch
	}
	if changed("think") {
		p.options.Think = &p.think
		if !changed("batches") {
			p.options.Batches = bench.DefaultLiveSettings(p.options.Turns, p.think).Batches
		}
	}
	if changed("truncate-step") {
		p.options.TruncateStep = &p.truncateStep
	}
	if p.options.Turns == 0 {
		p.options.TurnTokens = 0
	}
	if err := p.options.Validate(); err != nil {
		return nil, err
	}
	target, stop, err := p.server.open(command.Context(), forServer)
	if err != nil {
		return nil, err
	}
	defer stop()
	p.options.Progress = command.ErrOrStderr()
	// A run that is killed still leaves what it had measured, unless that went to a pipe.
	if info, err := os.Stat(p.summaryFile); err != nil || info.Mode().IsRegular() {
		p.options.OnMeasured = p.writeSummary
	}
	return bench.Profile(command.Context(), target, p.options)
}

func readSummaries(files []string) ([]*bench.Summary, error) {
	var all []*bench.Summary
	for _, file := range files {
		data, err := os.ReadFile(file)
		if err != nil {
			return nil, err
		}
		summaries, err := bench.ParseSummaries(data)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", file, err)
		}
		for i, summary := range summaries {
			name := strings.TrimSuffix(filepath.Base(file), ".json")
			if len(summaries) > 1 {
				name += fmt.Sprintf(" %d", i+1)
			}
			summary.Label = cmp.Or(summary.Label, name)
		}
		all = append(all, summaries...)
	}
	return all, nil
}

// checkOutputFile finds a bad path before a long run, not after it.
func checkOutputFile(file string) error {
	if file == "" {
		return nil
	}
	place := file
	if info, err := os.Stat(file); err != nil {
		place = filepath.Dir(file) + "/"
	} else if info.IsDir() {
		return fmt.Errorf("cannot write %s: it is a folder", file)
	}
	if err := unix.Access(place, unix.W_OK); err != nil {
		return fmt.Errorf("cannot write %s: %w", file, err)
	}
	return nil
}

func (p *profileCommand) writeSummary(summary *bench.Summary) error {
	summary.Label = p.label
	if p.summaryFile == "" {
		return nil
	}
	data, err := json.MarshalIndent(summary, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(p.summaryFile, append(data, '\n'), 0o666)
}

func (p *profileCommand) writeReport(summaries []*bench.Summary) error {
	if p.reportFile == "" {
		return nil
	}
	var page bytes.Buffer
	if err := bench.WriteReport(&page, summaries); err != nil {
		return err
	}
	return os.WriteFile(p.reportFile, page.Bytes(), 0o666)
}
