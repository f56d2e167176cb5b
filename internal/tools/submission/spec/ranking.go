package spec

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"bora/internal/settings"
	"bora/internal/tools/spawn"
)

// rewardModelFlag is the --reward-model among the deployment's args, or empty.
func (s *Spec) rewardModelFlag() string {
	flag, _ := spawn.CutFlag(s.Deployment.Args, "--reward-model")
	return flag
}

// ServedScorers lists the scorers that the file and its deployment's args give the server.
func (s *Spec) ServedScorers() []settings.Scorer { return s.ScorersOf(s.File) }

// ScorersOf lists the scorers of a server that has these settings and the deployment's args.
func (s *Spec) ScorersOf(file settings.File) []settings.Scorer {
	// Where a runtime or a base supplies the flag, the model stays settings.DefaultModel.
	served, _ := file.WithRewardModel(s.rewardModelFlag())
	return served.AllScorers("")
}

// SettingsOver lays the submission's settings over those of a model's or an adapter's own
// bora_config.json, whose path may be empty.
func (s *Spec) SettingsOver(ownFile string) (settings.File, error) {
	own, err := settings.LoadStored(ownFile)
	if err != nil {
		return own, err
	}
	if flag := s.rewardModelFlag(); flag != "" && ownFile != "" && s.RewardModel == "" && s.Scorers == nil {
		if own, err = own.WithRewardModel(flag); err != nil {
			return own, fmt.Errorf("%s: %w", ownFile, err)
		}
	}
	merged := s.Over(own)
	// A cluster's server takes the result as its --config, and so trusts all of it.
	for _, scorer := range merged.AllScorers("") {
		named := func(ours settings.Scorer) bool { return ours.Model == scorer.Model }
		if s.Deployment.Kind == KServe && isLocal(scorer.Model) {
			return merged, fmt.Errorf("%s: the scorer %q is the folder %s, but %w", ownFile, scorer.Name, scorer.Model, errNotOnCluster)
		}
		foreign := scorer.IsService() && !slices.ContainsFunc(s.ServedScorers(), named) || scorer.APIKeyEnv != "" || scorer.TemplateFile() != ""
		if foreign && s.Scorers == nil && !s.IsAdapter() {
			return merged, fmt.Errorf("%s: the scorer %q has a URL, a key or a template file: list it in the submission's scorers if you trust it, or give `scorers: []`", ownFile, scorer.Name)
		}
	}
	if err := merged.Validate(); err != nil {
		return merged, fmt.Errorf("%s, with the submission's settings: %w", ownFile, err)
	}
	return merged, nil
}

func (s *Spec) validateRanking() error {
	isDefault := func(scorer settings.Scorer) bool { return scorer.Model == settings.DefaultModel }
	asksForFlag, flag := slices.ContainsFunc(s.AllScorers(""), isDefault), s.rewardModelFlag()
	switch {
	case flag != "" && !asksForFlag && (s.RewardModel != "" || s.Scorers != nil):
		return errors.New("--reward-model in deployment.args would rank in place of the file's reward_model or scorers: remove one of them")
	case flag != "":
		if _, err := s.WithRewardModel(flag); err != nil {
			return err
		}
	// An adapter's base has the flag, and a runtime of the user's own may.
	case asksForFlag && !s.IsAdapter() && s.Deployment.Runtime == "":
		return errors.New("the reward model `default` stands for the server's --reward-model, and it has none: name a model, a URL or logprob, or put that flag in deployment.args")
	}
	for _, scorer := range s.AllScorers("") {
		if err := s.validateScorer(scorer); err != nil {
			return fmt.Errorf("the scorer %q: %w", scorer.Name, err)
		}
	}
	return nil
}

var errNotOnCluster = errors.New("a cluster cannot read this machine's disk: give the model as a hub id, an s3:// URL or a service's URL, with its own chat template")

// isLocal also holds for a folder such as org/reward, which a pod would take for someone's model on the hub.
func isLocal(ref string) bool {
	return exists(ref) && ref != settings.DefaultModel || filepath.IsAbs(ref) || strings.HasPrefix(ref, ".") || strings.HasPrefix(ref, "~")
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// Requiring capitals catches most keys that are pasted in place of a variable's name, and would then
// be stored.
var variableName = regexp.MustCompile(`^[A-Z_][A-Z0-9_]*$`)

func (s *Spec) validateScorer(scorer settings.Scorer) error {
	onCluster, variable, template := s.Deployment.Kind == KServe, scorer.APIKeyEnv, scorer.TemplateFile()
	address, err := url.Parse(scorer.Model)
	switch {
	case onCluster && (isLocal(scorer.Model) || template != ""):
		return errNotOnCluster
	case variable != "" && !variableName.MatchString(variable):
		return errors.New("api_key_env must be the name of an environment variable, in capitals, and not the key")
	case variable != "" && !onCluster && !s.IsAdapter() && os.Getenv(variable) == "":
		return errors.New("the environment variable that api_key_env names is not set")
	// A reward_model may have a password in its URL, since it has no api_key_env.
	case err == nil && address.User != nil && scorer.Model != s.RewardModel:
		return errors.New("its URL would be stored with the password: name the variable that holds the key in api_key_env")
	case template != "":
		_, err := os.Stat(template)
		return err
	}
	return nil
}
