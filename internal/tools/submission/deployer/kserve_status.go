package deployer

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"bora/internal/textfile"
)

// hopeless is a reason for not being ready that waiting will not mend.
type hopeless struct{ error }

func (h hopeless) Unwrap() error { return h.error }

func isHopeless(err error) bool {
	_, ok := errors.AsType[hopeless](err)
	return ok
}

type condition struct{ Type, Status, Reason, Message string }

// service is the part of an InferenceService that says how it is doing.
type service struct {
	Metadata struct{ Annotations map[string]string }
	Status   struct {
		URL         string
		Conditions  []condition
		ModelStatus struct {
			TransitionStatus string
			LastFailureInfo  struct{ Reason, Message string }
		}
	}
}

func (s *service) unready() error {
	if model := s.Status.ModelStatus; model.TransitionStatus == "BlockedByFailedLoad" || model.TransitionStatus == "InvalidSpec" {
		failure := model.LastFailureInfo
		return hopeless{fmt.Errorf("KServe reports %s: %s", cmp.Or(failure.Reason, model.TransitionStatus), textfile.LastWords(failure.Message))}
	}
	reported := func(kind string) (found condition) {
		if i := slices.IndexFunc(s.Status.Conditions, func(c condition) bool { return c.Type == kind }); i >= 0 {
			found = s.Status.Conditions[i]
		}
		return found
	}
	ready, predictor := reported("Ready"), reported("PredictorReady")
	// A pod is refused for a missing service account or storage container, or by a policy.
	mayPass := strings.Contains(predictor.Message, "exceeded quota") || strings.Contains(predictor.Message, "Internal error")
	switch {
	case ready.Status == "True":
		return nil
	case predictor.Reason == "FailedCreate" && !mayPass:
		return hopeless{fmt.Errorf("the cluster refuses its pod: %s", predictor.Message)}
	case predictor.Status == "False":
		ready = predictor
	case ready.Status == "":
		return errors.New("the InferenceService has no status: is KServe's controller running?")
	}
	return fmt.Errorf("KServe reports %s: %s", ready.Reason, ready.Message)
}

type podList struct {
	Items []struct {
		Metadata struct{ DeletionTimestamp string }
		Status   struct {
			Phase                                    string
			Conditions                               []condition
			InitContainerStatuses, ContainerStatuses []containerStatus
		}
	}
}

// unready is nil where the pods show nothing that is out of the ordinary.
func (l podList) unready() error {
	var obstacles []error
	for _, pod := range l.Items {
		// Such a pod, as after an eviction, has been replaced.
		if pod.Metadata.DeletionTimestamp != "" || pod.Status.Phase == "Failed" {
			continue
		}
		for _, c := range pod.Status.Conditions {
			if c.Type == "PodScheduled" && c.Status == "False" {
				obstacles = append(obstacles, fmt.Errorf("its pod has no node: %s", c.Message))
			}
		}
		for _, container := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
			// Other containers, such as a mesh's proxy, may fail and recover.
			if container.Name == serverContainer || container.Name == downloaderContainer {
				obstacles = append(obstacles, container.unready())
			}
		}
	}
	return errors.Join(obstacles...)
}

// KServe's names for the containers.
const (
	serverContainer     = "kserve-container"
	downloaderContainer = "storage-initializer"
)

type containerStatus struct {
	Name             string
	State, LastState struct {
		Waiting    struct{ Reason, Message string }
		Terminated struct {
			Reason, Message string
			ExitCode        int
		}
	}
}

func (c containerStatus) unready() error {
	waiting, end := c.State.Waiting, c.State.Terminated
	if waiting.Reason == "CrashLoopBackOff" {
		end = c.LastState.Terminated
	}
	if end.ExitCode != 0 {
		return hopeless{fmt.Errorf("%s ended with status %d (%s): %s", c.Name, end.ExitCode, end.Reason, textfile.LastWords(end.Message))}
	}
	if waiting.Message == "" {
		return nil
	}
	err := fmt.Errorf("%s cannot start (%s): %s", c.Name, waiting.Reason, waiting.Message)
	// A kubelet that is slow to read a Secret gives the same reason as for a missing one.
	if waiting.Reason == "InvalidImageName" || waiting.Reason == "CreateContainerConfigError" && !strings.Contains(waiting.Message, "failed to sync") {
		return hopeless{err}
	}
	return err
}
