package main

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/status"

	"bora/internal/tools/batch"
	"bora/internal/tools/client"
	"bora/internal/tools/pairs"
	borav1 "bora/proto/bora/v1"
)

func init() { subcommands = append(subcommands, newBatchCommand) }

// batchConcurrency fills each kind of device's steps with best-of-8 requests.
var batchConcurrency = map[string]int{"cpu": 16, "cuda": 128}

const scorerHelp = "the `name` of the scorer that the reward model will replace, whose settings shape its pairs (default: the first with a weight)"

type batchFlags struct {
	serverFlags
	files              batch.Files
	concurrency        int
	scorer, rewardBase string
	defaults           func() *borav1.GenerationParams
}

func newBatchCommand() *cobra.Command {
	var f batchFlags
	command := &cobra.Command{
		Use:   "batch --input IN --output OUT [--pairs PAIRS] [--dpo-pairs PAIRS]",
		Short: "Answer a file of conversations, and make preference pairs of the candidates",
		Long: "Answer a file of conversations, and make preference pairs of the candidates.\n\n" +
			"Each line of IN is a JSON object with text, messages or a conversation's fields,\n" +
			"and perhaps id and generation_params. The same command resumes a run that stopped.",
		Example: "  bora batch --model MODEL --reward-model RM --best-of 8 --input chats.jsonl --output replies.jsonl --pairs pairs.jsonl",
		RunE:    func(_ *cobra.Command, args []string) error { return f.run(args) },
	}
	flags := command.Flags()
	flags.SortFlags = false
	flags.StringVar(&f.files.Input, "input", "", "a JSON Lines `file` of requests")
	flags.StringVar(&f.files.Output, "output", "", "the JSON Lines `file` of replies, in the same order")
	flags.StringVar(&f.files.Pairs, "pairs", "", "a `file` of each reply's best and worst candidates, as a reward model sees them")
	flags.StringVar(&f.files.DPOPairs, "dpo-pairs", "", "a `file` of the same pairs as the chat model sees them, for DPO")
	flags.StringVar(&f.scorer, "scorer", "", scorerHelp)
	flags.StringVar(&f.rewardBase, "reward-base", "", "with --model: "+rewardBaseHelp)
	flags.IntVar(&f.concurrency, "concurrency", 0, "requests under way at once (default: 128 on a GPU, 16 on the CPU)")
	f.add(command)
	f.defaults = addPredictParams(flags)
	cobra.CheckErr(errors.Join(command.MarkFlagRequired("input"), command.MarkFlagRequired("output")))
	return command
}

func (f *batchFlags) run(args []string) error {
	own, forServer := f.split(args)
	switch {
	case len(own) > 0:
		return fmt.Errorf("%q is not a flag: name the files with --input and --output", own[0])
	case f.concurrency < 0:
		return fmt.Errorf("--concurrency is %d: it must be at least 1", f.concurrency)
	case f.files.Pairs == "" && f.scorer+f.rewardBase != "":
		return errors.New("--scorer and --reward-base shape the file of --pairs, and there is none")
	case f.rewardBase != "":
		forServer = append(forServer, "--reward-base="+f.rewardBase)
	}
	job, err := batch.Open(f.files)
	if err != nil {
		return err
	}
	// A finished run needs its server too, which tells whether the run is the same.
	err = f.answer(job, forServer)
	if err = errors.Join(err, job.Close()); errors.Is(err, batch.ErrOtherRun) {
		return err
	} else if err != nil {
		return fmt.Errorf("%w\n%d of %d lines are done, and the same command goes on from there", err, job.Done, job.Lines)
	}
	return f.report(job.Totals)
}

func (f *batchFlags) answer(job *batch.Job, forServer []string) error {
	ctx := f.command.Context()
	addr, stop, err := f.start(ctx, forServer)
	if err != nil {
		return err
	}
	defer stop()
	connection, err := client.Dial(addr, *f.connection)
	if err != nil {
		return err
	}
	defer connection.Close()
	inference := borav1.NewInferenceClient(connection)
	about, err := inference.Describe(ctx, &borav1.DescribeRequest{Model: f.name})
	if err != nil {
		return fmt.Errorf("%s: %s (%s)", addr, status.Convert(err).Message(), status.Code(err))
	}
	return job.Run(ctx, batch.Options{
		Client: inference, Training: borav1.NewTrainingClient(connection), Model: f.name, Server: about, Scorer: f.scorer, Defaults: f.defaults(), Progress: f.command.ErrOrStderr(),
		Concurrency: cmp.Or(f.concurrency, batchConcurrency[about.GetDeviceKind()], 1),
	})
}

func (f *batchFlags) report(totals batch.Totals) error {
	out := f.command.OutOrStdout()
	fmt.Fprintf(out, "%s: %d lines", f.files.Output, totals.Done)
	if totals.Resumed > 0 {
		fmt.Fprintf(out, ", %d of them from an earlier run", totals.Resumed)
	}
	if totals.Fallbacks > 0 {
		fmt.Fprintf(out, "; log-probability stood in for a scorer in %d", totals.Fallbacks)
	}
	if totals.Filtered > 0 {
		fmt.Fprintf(out, "; every candidate was vetoed in %d", totals.Filtered)
	}
	fmt.Fprintln(out)
	if totals.Unchecked > 0 {
		fmt.Fprintf(f.command.ErrOrStderr(), "warning: %d lines are from an earlier release, which did not record their model and settings\n", totals.Unchecked)
	}
	for kind, path := range [...]string{pairs.Reward: f.files.Pairs, pairs.DPO: f.files.DPOPairs} {
		if path == "" {
			continue
		}
		if fmt.Fprintf(out, "%s: %v\n", path, totals.Pairs[kind]); totals.Pairs[kind].Pairs == 0 && totals.Fallbacks+totals.Failed < totals.Done {
			fmt.Fprintln(f.command.ErrOrStderr(), "warning: a pair needs two ranked candidates that differ, and that no floor vetoed: raise --best-of")
		}
	}
	if totals.Failed > 0 {
		return fmt.Errorf("%d of %d lines have an error; the first is %s", totals.Failed, totals.Lines, totals.FirstFailure)
	}
	return nil
}
