package checkpoint

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"

	"bora/internal/bearer"
	"bora/internal/textfile"
)

const (
	defaultStall = 30 * time.Second
	// listTimeout is short because a cached model waits for it when the network is down.
	listTimeout = 15 * time.Second
)

var (
	nextPageLink = regexp.MustCompile(`<[^>?]*(\?[^>]*)>\s*;\s*rel="next"`)
	// spentLimit matches a RateLimit header that has no requests left, and takes the seconds until it has.
	spentLimit = regexp.MustCompile(`;\s*r\s*=\s*0\s*;\s*t\s*=\s*(\d+)`)
)

// errBusyListing marks a listing that the hub itself put off, with 429 or 5xx. One
// that got no answer is not repeated, so that a start without a network fails soon.
var errBusyListing = errors.New("the hub is busy")

// refusalError says that the hub will not give this client the model, or has none.
type refusalError struct{ error }

// hubClient speaks the hub's HTTP API, with huggingface_hub's environment variables.
type hubClient struct {
	endpoint, cache, token string
	offline                bool
	stall                  time.Duration
}

func newHubClient() (*hubClient, error) {
	userHome, _ := os.UserHomeDir()
	path := func(variable string) string {
		value := os.Getenv(variable)
		if rest, ok := strings.CutPrefix(value, "~/"); ok {
			return filepath.Join(userHome, rest)
		}
		return value
	}
	home := cmp.Or(path("HF_HOME"), filepath.Join(cmp.Or(path("XDG_CACHE_HOME"), filepath.Join(userHome, ".cache")), "huggingface"))
	savedToken, err := textfile.Read(cmp.Or(path("HF_TOKEN_PATH"), filepath.Join(home, "token")))
	// A token that is absent, or another user's, is no token.
	if _, unopened := errors.AsType[*fs.PathError](err); err != nil && !unopened && os.Getenv("HF_TOKEN") == "" {
		return nil, err
	}
	client := &hubClient{
		endpoint: strings.TrimRight(cmp.Or(os.Getenv("HF_ENDPOINT"), "https://huggingface.co"), "/"),
		cache:    cmp.Or(path("HF_HUB_CACHE"), filepath.Join(home, "hub")),
		token:    strings.TrimSpace(cmp.Or(os.Getenv("HF_TOKEN"), string(savedToken))),
		offline:  slices.Contains([]string{"1", "on", "yes", "true"}, strings.ToLower(os.Getenv("HF_HUB_OFFLINE"))),
		stall:    defaultStall,
	}
	if parsed, err := url.Parse(client.endpoint); err != nil || parsed.Scheme != "http" && parsed.Scheme != "https" {
		return nil, fmt.Errorf("HF_ENDPOINT is %q: it must be an http:// or https:// URL", client.endpoint)
	}
	if seconds := os.Getenv("HF_HUB_DOWNLOAD_TIMEOUT"); seconds != "" {
		var err error
		if client.stall, err = time.ParseDuration(seconds + "s"); err != nil || client.stall <= 0 {
			return nil, fmt.Errorf("HF_HUB_DOWNLOAD_TIMEOUT is %q: it must be a positive number of seconds", seconds)
		}
	}
	return client, nil
}

// hubFile is an entry of a repository's tree.
type hubFile struct {
	Type, Path string
	Size       int64
	// OID is the Git object's SHA-1, and LFS.OID a large file's SHA-256.
	OID string
	LFS struct{ OID string }
}

// list returns the commit that the revision names, and those of its files that may belong to a checkpoint.
func (c *hubClient) list(ctx context.Context, r repository) (string, map[string]hubFile, error) {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	var revision struct{ SHA string }
	if _, err := c.getJSON(ctx, r, "/api/models/"+r.id+"/revision/"+url.PathEscape(r.revision), &revision); err != nil {
		return "", nil, err
	}
	if !commitHash.MatchString(revision.SHA) {
		return "", nil, transientError{fmt.Errorf("%s named no commit for the revision %s", c.endpoint, r.revision)}
	}
	files := map[string]hubFile{}
	return revision.SHA, files, c.listFolder(ctx, r, revision.SHA, "", files)
}

// listFolder adds a folder's files to files. folder is empty for the top, or else begins with a slash.
func (c *hubClient) listFolder(ctx context.Context, r repository, commit, folder string, files map[string]hubFile) error {
	for query := ""; ; {
		var page []hubFile
		header, err := c.getJSON(ctx, r, "/api/models/"+r.id+"/tree/"+commit+folder+query, &page)
		if err != nil {
			return err
		}
		for _, file := range page {
			if file.Type == "file" && mayBelong(file.Path) {
				files[file.Path] = file
			} else if folder == "" && file.Path == templatesFolder {
				if err := c.listFolder(ctx, r, commit, "/"+templatesFolder, files); err != nil {
					return err
				}
			}
		}
		// Only the link's query is used, so the token goes to no other host.
		next := nextPageLink.FindStringSubmatch(header.Get("Link"))
		if next == nil {
			return nil
		}
		query = next[1]
	}
}

func (c *hubClient) getJSON(ctx context.Context, r repository, path string, value any) (http.Header, error) {
	response, err := c.get(ctx, r, path, 0)
	if _, unanswered := errors.AsType[*url.Error](err); !unanswered && errors.As(err, &transientError{}) {
		err = fmt.Errorf("%w: %w", errBusyListing, err)
	}
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if err := json.NewDecoder(io.LimitReader(response.Body, maxJSONBytes)).Decode(value); err != nil {
		// A captive portal answers every address with its own page.
		return nil, transientError{fmt.Errorf("%s did not answer as the hub does: %w", c.endpoint, err)}
	}
	return response.Header, nil
}

func (c *hubClient) open(ctx context.Context, r repository, commit, name string, offset int64) (io.ReadCloser, int64, error) {
	response, err := c.get(ctx, r, "/"+r.id+"/resolve/"+commit+"/"+(&url.URL{Path: name}).EscapedPath(), offset)
	if err != nil {
		return nil, 0, err
	}
	if response.StatusCode != http.StatusPartialContent {
		offset = 0
	}
	return response.Body, offset, nil
}

func (c *hubClient) get(ctx context.Context, r repository, path string, offset int64) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.endpoint+path, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("User-Agent", "bora")
	if offset > 0 {
		request.Header.Set("Range", fmt.Sprintf("bytes=%d-", offset))
	}
	response, err := bearer.Client(request.URL, c.token, http.DefaultTransport).Do(request)
	if err != nil {
		return nil, transientError{err}
	}
	status := response.StatusCode
	if status == http.StatusOK || status == http.StatusPartialContent {
		return response, nil
	}
	response.Body.Close()
	err = fmt.Errorf("%s answered %s", c.endpoint, response.Status)
	switch {
	case status == http.StatusUnauthorized || status == http.StatusForbidden:
		return nil, c.accessError(r, response.Status)
	case response.Header.Get("X-Error-Code") == "RevisionNotFound":
		return nil, fmt.Errorf("the model %s has no revision %s: %w", r.id, r.revision, err)
	case status == http.StatusNotFound:
		err = fmt.Errorf("there is no such folder, and no model %s with a revision %s: %w", r.id, r.revision, err)
	case status == http.StatusRequestTimeout || status == http.StatusTooManyRequests || status >= http.StatusInternalServerError:
		if pause, ok := requestedPause(response); ok {
			// The headers count whole seconds, so a pause of exactly that may end early.
			err = fmt.Errorf("%w, %w", err, &backoff.RetryAfterError{Duration: pause + retryDelay})
		}
		return nil, transientError{err}
	}
	return nil, refusalError{err}
}

func requestedPause(response *http.Response) (time.Duration, bool) {
	after := response.Header.Get("Retry-After")
	if match := spentLimit.FindStringSubmatch(response.Header.Get("RateLimit")); match != nil && response.StatusCode == http.StatusTooManyRequests {
		after = match[1]
	}
	if date, err := http.ParseTime(after); err == nil {
		return max(time.Until(date), 0).Truncate(time.Second), true
	}
	seconds, err := strconv.ParseUint(after, 10, 32)
	return time.Duration(seconds) * time.Second, err == nil
}

// accessError also covers a misspelt id, for which the hub answers 401 to a client without a token.
func (c *hubClient) accessError(r repository, reason string) error {
	advice := "set HF_TOKEN to a token of that account"
	if c.token != "" {
		advice = "check that HF_TOKEN is a token of that account"
	}
	return refusalError{fmt.Errorf("the hub refuses access (%s): the model is gated or private, or there is no such model or folder; ask for access at %s/%s and %s",
		reason, c.endpoint, r.id, advice)}
}
