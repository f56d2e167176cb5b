package batch

import (
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"reflect"
	"slices"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	borav1 "bora/proto/bora/v1"
)

// ErrOtherRun means that the output was answered by another model, or with other settings.
var ErrOtherRun = errors.New("another run")

// identity is all that decides a run's answers, beside its lines. Each answer in the output has it.
type identity struct {
	Fingerprint string `json:"system_fingerprint"`
	// MaxContext decides what is cut. The fingerprint leaves it out.
	MaxContext int32 `json:"max_context"`
	// Flags are batch's own generation settings.
	Flags map[string]any `json:"flags"`
	// The fingerprint covers these two, which only tell what about it has changed.
	Scorers  []string `json:"scorers"`
	Defaults string   `json:"defaults_crc32"`
}

func checksum(data []byte) string { return fmt.Sprintf("%08x", crc32.ChecksumIEEE(data)) }

func newIdentity(server *borav1.DescribeResponse, flags *borav1.GenerationParams) (*identity, error) {
	r := &identity{Fingerprint: server.GetSystemFingerprint(), MaxContext: server.GetMaxContext(), Scorers: []string{}}
	for _, scorer := range server.GetScorers() {
		description := fmt.Sprintf("%s weight=%v", scorer.GetName(), scorer.GetWeight())
		if scorer.Min != nil {
			description += fmt.Sprintf(" min=%v", scorer.GetMin())
		}
		r.Scorers = append(r.Scorers, description)
	}
	defaults, err := proto.MarshalOptions{Deterministic: true}.Marshal(&borav1.DescribeResponse{GenerationParams: server.GetGenerationParams(), Formatter: server.GetFormatter()})
	if r.Defaults = checksum(defaults); err != nil {
		return nil, err
	}
	given, err := protojson.MarshalOptions{UseProtoNames: true}.Marshal(flags)
	if err != nil {
		return nil, err
	}
	return r, json.Unmarshal(given, &r.Flags)
}

// differs names what another run has changed, or is empty.
func (r *identity) differs(now *identity) string {
	for _, name := range slices.Sorted(slices.Values(slices.AppendSeq(slices.Collect(maps.Keys(r.Flags)), maps.Keys(now.Flags)))) {
		if !reflect.DeepEqual(r.Flags[name], now.Flags[name]) {
			return fmt.Sprintf("the flags gave %s %s, and now give %s", name, shown(r.Flags[name]), shown(now.Flags[name]))
		}
	}
	var cause string
	switch {
	case r.MaxContext != now.MaxContext:
		return fmt.Sprintf("the server's context was %d tokens, and is now %d", r.MaxContext, now.MaxContext)
	case r.Fingerprint == now.Fingerprint:
		return ""
	case !slices.Equal(r.Scorers, now.Scorers):
		cause = fmt.Sprintf("the scorers were %q, and are now %q", r.Scorers, now.Scorers)
	case r.Defaults != now.Defaults:
		cause = "the server has other generation_params or another formatter"
	default:
		cause = "the model or a scorer has other weights, or another profile, adapter, address, chat template or reward_ setting"
	}
	return fmt.Sprintf("%s (system_fingerprint was %s, and is now %s)", cause, r.Fingerprint, now.Fingerprint)
}

func shown(setting any) string {
	if setting == nil {
		return "no value"
	}
	text, _ := json.Marshal(setting) // It came from JSON.
	return fmt.Sprintf("%.200s", text)
}

func (j *Job) checkRun(now *identity) error {
	for _, earlier := range j.earlier {
		if cause := earlier.differs(now); cause != "" {
			return fmt.Errorf("%s is from %w: %s. Run it as before, or name another --output", j.files.Output, ErrOtherRun, cause)
		}
	}
	return nil
}
