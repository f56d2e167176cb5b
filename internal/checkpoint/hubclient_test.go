package checkpoint

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

// fail puts a server before the hub that gives its first answers itself, and counts all.
func (h *fakeHub) fail(t *testing.T, times int64, status int, header, value string) *atomic.Int64 {
	var requests atomic.Int64
	forward := httputil.NewSingleHostReverseProxy(must(url.Parse(h.URL)))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if requests.Add(1) > times {
			forward.ServeHTTP(w, r)
			return
		}
		w.Header().Set(header, value)
		w.WriteHeader(status)
	}))
	t.Cleanup(server.Close)
	t.Setenv("HF_ENDPOINT", server.URL)
	return &requests
}

func TestBusyListingIsRetried(t *testing.T) {
	for _, status := range []int{http.StatusTooManyRequests, http.StatusServiceUnavailable} {
		hub := startHub(t, shardedModel())
		requests := hub.fail(t, 100, status, "Server", "hub")
		if err := resolveError(t, modelID); !errors.Is(err, ErrUnreachable) || requests.Load() != maxTries {
			t.Errorf("after %d requests, the error is %v", requests.Load(), err)
		}
		requests = hub.fail(t, 100, status, "Retry-After", "3600")
		if wantError(t, resolveError(t, modelID), "retry after 1h"); requests.Load() != 1 {
			t.Errorf("a pause past the bound led to %d requests", requests.Load())
		}
		hub.fail(t, maxTries-1, status, "Server", "hub")
		hub.wantModel(t, modelID)
	}

	hub := startHub(t, shardedModel())
	hub.fail(t, 1, http.StatusTooManyRequests, "RateLimit", `"api";r=0;t=1`)
	var notice bytes.Buffer
	start := time.Now()
	must(Resolve(t.Context(), modelID, Options{Progress: &notice}))
	if waited := time.Since(start); waited < time.Second || !strings.Contains(notice.String(), "asking again in 1s") {
		t.Errorf("waited %v, and said %q", waited, notice.String())
	}
}

func TestRequestedPause(t *testing.T) {
	for _, c := range []struct {
		status       int
		after, limit string
		want         time.Duration
	}{
		{429, "", `"api";r=0;t=55`, 55 * time.Second},
		{429, "7", `"api"; r=0; t=55`, 55 * time.Second},
		{429, "7", `"api";r=10;t=55`, 7 * time.Second},
		{503, "7", `"api";r=0;t=55`, 7 * time.Second},
		{503, "Sun, 06 Nov 1994 08:49:37 GMT", "", 0},
		{503, "-1", "", -1},
		{503, "99999999999999999999", "", -1},
	} {
		got, ok := requestedPause(&http.Response{StatusCode: c.status, Header: http.Header{"Retry-After": {c.after}, "Ratelimit": {c.limit}}})
		if ok != (c.want >= 0) || ok && got != c.want {
			t.Errorf("%+v gives %v, %v", c, got, ok)
		}
	}
}

// The outcomes are those of huggingface_hub's snapshot_download.
func TestRefusalWithAWholeSnapshotInTheCache(t *testing.T) {
	hub := startHub(t, shardedModel())
	hub.wantModel(t, modelID)
	for status, code := range map[int]string{401: "RepoNotFound", 403: "GatedRepo", 404: "RepoNotFound", 429: "", 503: ""} {
		requests := hub.fail(t, 100, status, "X-Error-Code", code)
		var notice bytes.Buffer
		must(Resolve(t.Context(), modelID, Options{Progress: &notice}))
		if requests.Load() != 1 || !strings.Contains(notice.String(), "cached copy") || !strings.Contains(notice.String(), http.StatusText(status)) {
			t.Errorf("%d: after %d requests, the notice is %q", status, requests.Load(), notice.String())
		}
		if err := resolveError(t, "owner/other"); err == nil || errors.Is(err, ErrUnreachable) != (code == "") {
			t.Errorf("%d: without a copy, the error is %v", status, err)
		}
	}
	hub.fail(t, 100, http.StatusNotFound, "X-Error-Code", "RevisionNotFound")
	wantError(t, resolveError(t, modelID), "no revision main")
}

func TestARedirectToAnotherPortLeavesTheTokenBehind(t *testing.T) {
	hub := startHub(t, shardedModel())
	t.Setenv("HF_TOKEN", "secret")
	var downloads atomic.Int64
	storage := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if downloads.Add(1); r.Header.Get("Authorization") != "" {
			t.Errorf("%s was asked for with the token", r.URL)
		}
		fmt.Fprint(w, hub.files[r.URL.Path[1:]])
	}))
	defer storage.Close()
	hub.intercept = func(w http.ResponseWriter, r *http.Request, name string) bool {
		if got := r.Header.Get("Authorization"); got != "Bearer secret" {
			t.Errorf("the hub got the authorization %q", got)
		}
		http.Redirect(w, r, storage.URL+"/"+name, http.StatusFound)
		return true
	}
	if hub.wantModel(t, modelID); downloads.Load() == 0 {
		t.Error("nothing was redirected")
	}
}

// As in transformers, whose base for a hub id is always the one that the adapter names.
func TestAHubRepositoryWithWeightsAndAnAdapterStandsForTheAdapter(t *testing.T) {
	content := shardedModel()
	content[AdapterConfigFile] = `{"base_model_name_or_path": "owner/base"}`
	startHub(t, content)
	if adapter, ok := errors.AsType[*AdapterError](resolveError(t, modelID)); !ok || adapter.Base != "owner/base" {
		t.Errorf("the error is %+v", adapter)
	}
}
