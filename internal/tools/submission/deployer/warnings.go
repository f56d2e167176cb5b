package deployer

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"bora/internal/tools/submission/spec"
)

// textWarning is a line of slog's text format, with its message and its other attributes.
var textWarning = regexp.MustCompile(`^time=\S+ level=WARN msg=("(?:[^"\\]|\\.)*"|\S+)(.*)`)

// readWarnings returns the warnings in a server's log, in either --log-format. Each is the message,
// and then key=value for each detail.
func readWarnings(log io.Reader) (warnings []string, err error) {
	lines := bufio.NewScanner(log)
	lines.Buffer(nil, 16<<20)
	for lines.Scan() {
		if !bytes.Contains(lines.Bytes(), []byte("WARN")) {
			continue
		}
		var entry map[string]any
		if match := textWarning.FindStringSubmatch(lines.Text()); match != nil {
			message, err := strconv.Unquote(match[1])
			if err != nil {
				message = match[1]
			}
			warnings = append(warnings, message+match[2])
		} else if json.Unmarshal(lines.Bytes(), &entry) == nil && entry["level"] == "WARN" {
			words := []string{fmt.Sprint(entry["msg"])}
			for _, key := range slices.Sorted(maps.Keys(entry)) {
				if key != "time" && key != "level" && key != "msg" {
					words = append(words, fmt.Sprint(key, "=", entry[key]))
				}
			}
			warnings = append(warnings, strings.Join(words, " "))
		}
	}
	return warnings, lines.Err()
}

func warningsIn(folder string) ([]string, error) {
	log, err := os.Open(filepath.Join(folder, logFile))
	if err != nil {
		return nil, err
	}
	defer log.Close()
	return readWarnings(log)
}

func (l *local) Warnings(context.Context) ([]string, error) { return warningsIn(l.folder) }

// Warnings returns the base's warnings that name this adapter. A base given as a URL has no log here.
func (a *adapter) Warnings(context.Context) ([]string, error) {
	if spec.IsURL(a.baseName) {
		return nil, nil
	}
	warnings, err := warningsIn(filepath.Join(filepath.Dir(a.folder), a.baseName))
	return slices.DeleteFunc(warnings, func(warning string) bool { return !strings.Contains(warning, " adapter="+a.id) }), err
}

func (k *kserve) Warnings(ctx context.Context) ([]string, error) {
	// With a selector, kubectl would give only the last ten lines.
	log, err := kubectl(ctx, k.place, nil, "logs", k.podSelector(), "--container="+serverContainer, "--tail=-1")
	// A server that never started has logged nothing.
	if err != nil && !strings.Contains(err.Error(), "is waiting to start") {
		return nil, err
	}
	return readWarnings(bytes.NewReader(log))
}
