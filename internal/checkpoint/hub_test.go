package checkpoint

import (
	"bytes"
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

const modelID = "owner/model"

// fakeHub serves one repository, two files to a page of its tree.
type fakeHub struct {
	*httptest.Server
	cache string

	mutex  sync.Mutex
	files  files
	commit string
	// intercept may answer for a file itself, and says whether it did.
	intercept func(w http.ResponseWriter, r *http.Request, name string) bool
	// fetches has the name of each file asked for, followed by the range.
	fetches []string
}

func startHub(t *testing.T, content files) *fakeHub {
	hub := &fakeHub{files: content, commit: strings.Repeat("a", 40)}
	mux := http.NewServeMux()
	mux.HandleFunc("/api/models/"+modelID+"/revision/{revision}", func(w http.ResponseWriter, r *http.Request) {
		if !slices.Contains([]string{"main", "refs/pr/1", hub.commit}, r.PathValue("revision")) {
			w.WriteHeader(http.StatusNotFound)
		}
		fmt.Fprintf(w, `{"sha": %q}`, hub.commit)
	})
	mux.HandleFunc("/api/models/"+modelID+"/tree/{commit}", hub.serveTree)
	mux.HandleFunc("/api/models/"+modelID+"/tree/{commit}/{folder}", hub.serveTree)
	mux.HandleFunc("/"+modelID+"/resolve/{commit}/{name...}", hub.serveFile)
	hub.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		hub.mutex.Lock()
		defer hub.mutex.Unlock()
		mux.ServeHTTP(w, r)
	}))
	t.Cleanup(hub.Close)
	home := t.TempDir()
	hub.cache = filepath.Join(home, "hub")
	for _, name := range []string{"HF_HUB_CACHE", "HF_TOKEN", "HF_TOKEN_PATH", "HF_HUB_OFFLINE", "HF_HUB_DOWNLOAD_TIMEOUT"} {
		t.Setenv(name, "")
	}
	t.Setenv("HF_HOME", home)
	t.Setenv("HF_ENDPOINT", hub.URL+"/")
	return hub
}

func (h *fakeHub) serveTree(w http.ResponseWriter, r *http.Request) {
	var page []map[string]any
	for _, name := range slices.Sorted(maps.Keys(h.files)) {
		kind := "file"
		if folder, _, nested := strings.Cut(name, "/"); nested && r.PathValue("folder") == "" {
			kind, name = "directory", folder
		} else if asked := r.PathValue("folder"); asked != "" && asked != folder {
			continue
		}
		if name <= r.FormValue("cursor") {
			continue
		}
		if len(page) == 2 {
			w.Header().Set("Link", fmt.Sprintf(`<%s%s?cursor=%s>; rel="next"`, h.URL, r.URL.Path, page[1]["path"]))
			break
		}
		content := h.files[name]
		entry := map[string]any{"type": kind, "path": name, "size": len(content)}
		entry["oid"] = fmt.Sprintf("%x", sha1.Sum(fmt.Appendf(nil, "blob %d\x00%s", len(content), content)))
		if strings.HasSuffix(name, ".safetensors") {
			entry["lfs"] = map[string]any{"oid": sha256Hex(content)}
		}
		page = append(page, entry)
	}
	_ = json.NewEncoder(w).Encode(page)
}

func sha256Hex(content string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(content))) }

func (h *fakeHub) serveFile(w http.ResponseWriter, r *http.Request) {
	name := r.PathValue("name")
	h.fetches = append(h.fetches, name+r.Header.Get("Range"))
	if h.intercept == nil || !h.intercept(w, r, name) {
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(h.files[name]))
	}
}

func (h *fakeHub) change(edit func()) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	edit()
}

// takeFetches returns the fetches so far, sorted, and forgets them.
func (h *fakeHub) takeFetches() (fetches []string) {
	h.change(func() { fetches, h.fetches = slices.Sorted(slices.Values(h.fetches)), nil })
	return fetches
}

func (h *fakeHub) blob(name string) string {
	return filepath.Join(h.cache, "models--owner--model", "blobs", sha256Hex(h.files[name]))
}

func (h *fakeHub) wantModel(t *testing.T, ref string) Folder {
	t.Helper()
	folder, err := Resolve(t.Context(), ref, Options{})
	check(t, err)
	h.files.wantIn(t, folder.Dir, slices.Collect(maps.Keys(shardedModel()))...)
	return folder
}

func TestHubDownloadsOnlyWhatIsNeeded(t *testing.T) {
	model := shardedModel()
	model[SettingsFile] = `{"reward_suffix": "</s>"}`
	needed := slices.Sorted(maps.Keys(model))
	maps.Copy(model, files{"consolidated.safetensors": "a", "pytorch_model.bin": "b", "vocab.json": "c", "README.md": "d"})
	hub := startHub(t, model)
	var progress bytes.Buffer
	folder := must(Resolve(t.Context(), modelID, Options{Progress: &progress}))
	if got := hub.takeFetches(); !slices.Equal(got, needed) || !strings.Contains(progress.String(), "downloading: 1.0 MB of 1.0 MB\n") {
		t.Errorf("fetched %q, and showed %q", got, progress.String())
	}

	root := filepath.Join(hub.cache, "models--owner--model")
	link, _ := os.Readlink(filepath.Join(folder.Dir, shard1))
	if folder.Dir != filepath.Join(root, "snapshots", hub.commit) || link != "../../blobs/"+sha256Hex(model[shard1]) {
		t.Errorf("not the standard layout: %s, with a link to %s", folder.Dir, link)
	}
	for _, revision := range []string{"", "@refs/pr/1", "@" + hub.commit} {
		hub.wantModel(t, modelID+revision)
	}
	files{"main": hub.commit, "refs/pr/1": hub.commit}.wantIn(t, filepath.Join(root, "refs"), "main", "refs/pr/1")
	if got := hub.takeFetches(); len(got) > 0 {
		t.Errorf("fetched %q again", got)
	}
	wantError(t, resolveError(t, modelID+"@v9"), "v9", "404")
}

func TestHubFetchesWhicheverTokenizerThereIs(t *testing.T) {
	for _, names := range [][]string{{"tekken.json"}, {"vocab.json", "merges.txt"}} {
		model := shardedModel()
		delete(model, "tokenizer.json")
		for _, name := range names {
			model[name] = name
		}
		model.wantIn(t, startHub(t, model).wantModel(t, modelID).Dir, names...)
	}
}

func TestHubFetchesTheTemplateForTools(t *testing.T) {
	model := shardedModel()
	model[ToolTemplateFile] = "{{ tools }}"
	needed := slices.Sorted(maps.Keys(model))
	maps.Copy(model, files{templatesFolder + "/rag.jinja": "a", "onnx/config.json": "b"})
	hub := startHub(t, model)
	for _, offline := range []string{"", "1"} {
		t.Setenv("HF_HUB_OFFLINE", offline)
		folder := hub.wantModel(t, modelID)
		model.wantIn(t, folder.Dir, ToolTemplateFile)
		if !slices.Contains(folder.Files(), filepath.Join(folder.Dir, ToolTemplateFile)) {
			t.Errorf("the checkpoint's files are %q", folder.Files())
		}
	}
	if got := hub.takeFetches(); !slices.Equal(got, needed) {
		t.Errorf("fetched %q", got)
	}
}

func TestHubCacheVariable(t *testing.T) {
	hub, cache := startHub(t, shardedModel()), t.TempDir()
	t.Setenv("HF_HUB_CACHE", cache)
	if dir := hub.wantModel(t, modelID).Dir; !strings.HasPrefix(dir, cache) {
		t.Errorf("the model is in %s", dir)
	}
}

func TestHubRefusalComesBeforeTheWeights(t *testing.T) {
	hub := startHub(t, shardedModel())
	refusal := errors.New("AWQ")
	_, err := Resolve(t.Context(), modelID, Options{CheckConfig: func(string) error { return refusal }})
	if got := hub.takeFetches(); !errors.Is(err, refusal) || !slices.Equal(got, []string{ConfigFile}) {
		t.Errorf("the error is %v, after fetching %q", err, got)
	}
	hub.change(func() { hub.files = files{"model.gguf": "weights"} })
	wantError(t, resolveError(t, modelID), "GGUF")
	if got := hub.takeFetches(); len(got) > 0 {
		t.Errorf("fetched %q", got)
	}
}

func TestGatedModel(t *testing.T) {
	hub := startHub(t, shardedModel())
	hub.intercept = func(w http.ResponseWriter, r *http.Request, _ string) bool {
		switch r.Header.Get("Authorization") {
		case "Bearer right":
			return false
		case "":
			w.WriteHeader(http.StatusUnauthorized)
		default:
			w.WriteHeader(http.StatusForbidden)
		}
		return true
	}
	wantError(t, resolveError(t, modelID), "401", "HF_TOKEN", hub.URL+"/"+modelID)
	check(t, os.WriteFile(filepath.Join(os.Getenv("HF_HOME"), "token"), []byte("saved by hf auth login\n"), 0o600))
	wantError(t, resolveError(t, modelID), "403", "HF_TOKEN", hub.URL+"/"+modelID)
	t.Setenv("HF_TOKEN", "right")
	hub.wantModel(t, modelID)
}

func TestDownloadResumes(t *testing.T) {
	for name, interrupt := range map[string]func(*http.Request){
		"cut":     func(*http.Request) { panic(http.ErrAbortHandler) },
		"stalled": func(r *http.Request) { <-r.Context().Done() },
	} {
		t.Run(name, func(t *testing.T) {
			hub := startHub(t, shardedModel())
			t.Setenv("HF_HUB_DOWNLOAD_TIMEOUT", "0.5")
			hub.intercept = func(w http.ResponseWriter, r *http.Request, name string) bool {
				if name != shard1 || r.Header.Get("Range") != "" {
					return false
				}
				fmt.Fprint(w, hub.files[shard1][:5000])
				w.(http.Flusher).Flush()
				interrupt(r)
				return true
			}
			hub.wantModel(t, modelID)
			if got := hub.takeFetches(); !slices.Contains(got, shard1+"bytes=5000-") {
				t.Errorf("fetched %q", got)
			}
		})
	}
}

func TestDownloadContinuesAnEarlierRun(t *testing.T) {
	whole := shardedModel()[shard1]
	for name, c := range map[string]struct {
		left        string
		ignoreRange bool
		fetches     int
	}{
		"sound":         {left: whole[:700], fetches: 1},
		"whole":         {left: whole},
		"damaged":       {left: "damaged", fetches: 2},
		"too long":      {left: whole + "more", fetches: 1},
		"range ignored": {left: whole[:700], ignoreRange: true, fetches: 1},
	} {
		t.Run(name, func(t *testing.T) {
			hub := startHub(t, shardedModel())
			hub.intercept = func(_ http.ResponseWriter, r *http.Request, _ string) bool {
				if c.ignoreRange {
					r.Header.Del("Range")
				}
				return false
			}
			check(t, os.MkdirAll(filepath.Dir(hub.blob(shard1)), 0o777))
			check(t, os.WriteFile(hub.blob(shard1)+".incomplete", []byte(c.left), 0o666))
			hub.wantModel(t, modelID)
			got := slices.DeleteFunc(hub.takeFetches(), func(fetch string) bool { return !strings.HasPrefix(fetch, shard1) })
			if len(got) != c.fetches || name == "sound" && got[0] != shard1+"bytes=700-" {
				t.Errorf("fetched %q", got)
			}
		})
	}
}

func TestCorruptDownloadIsNotCached(t *testing.T) {
	for _, corrupt := range []string{shard2, "tokenizer.json"} {
		hub := startHub(t, shardedModel())
		hub.intercept = func(w http.ResponseWriter, _ *http.Request, name string) bool {
			if name == corrupt {
				fmt.Fprint(w, strings.Repeat("x", len(hub.files[name])))
			}
			return name == corrupt
		}
		wantError(t, resolveError(t, modelID), corrupt, "checksum")
		hub.change(func() { hub.intercept = nil })
		hub.wantModel(t, modelID)
	}
}

func TestConcurrentDownloadsShareTheirWork(t *testing.T) {
	hub := startHub(t, shardedModel())
	var group sync.WaitGroup
	for range 3 {
		group.Go(func() {
			if err := resolveError(t, modelID); err != nil {
				t.Error(err)
			}
		})
	}
	group.Wait()
	if got := hub.takeFetches(); len(got) != len(hub.files) {
		t.Errorf("fetched %q", got)
	}
}

func TestUnreachableHub(t *testing.T) {
	wantUnreachable := func(ref string) {
		t.Helper()
		if err := resolveError(t, ref); !errors.Is(err, ErrUnreachable) {
			t.Errorf("%s: the error is %v", ref, err)
		}
	}
	hub := startHub(t, shardedModel())
	t.Setenv("HF_HUB_OFFLINE", "1")
	wantUnreachable(modelID)
	t.Setenv("HF_HUB_OFFLINE", "0")
	first := hub.wantModel(t, modelID)

	// An update that breaks off leaves the older snapshot in use.
	original := hub.files
	hub.change(func() {
		hub.files, hub.commit = maps.Clone(original), strings.Repeat("b", 40)
		hub.files[shard2] = weightsFile("b", 200)
		hub.intercept = func(w http.ResponseWriter, _ *http.Request, _ string) bool {
			w.WriteHeader(http.StatusBadGateway)
			return true
		}
	})
	var notice bytes.Buffer
	if folder := must(Resolve(t.Context(), modelID, Options{Progress: &notice})); folder.Dir != first.Dir || !strings.Contains(notice.String(), "cached copy") {
		t.Errorf("got %s, and the notice %q", folder.Dir, notice.String())
	}
	wantUnreachable(modelID + "@" + hub.commit)

	hub.Close()
	hub.files = original
	hub.wantModel(t, modelID)
	wantUnreachable("owner/other")
	check(t, os.Remove(hub.blob(shard2)))
	wantUnreachable(modelID)

	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := Resolve(cancelled, modelID, Options{}); !errors.Is(err, context.Canceled) || errors.Is(err, ErrUnreachable) {
		t.Errorf("a cancelled download gives %v", err)
	}
}

func FuzzHubID(f *testing.F) {
	for _, seed := range []string{"gpt2", "a/b@refs/pr/1", "a/b@../../c", "../a", "a/b@", "a/b/c", "a@/b"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, ref string) {
		r, ok := parseHubID(ref)
		if ok && (!isPlainName(r.folderName()) || !strings.HasPrefix(filepath.Join("refs", r.revision), "refs/")) {
			t.Errorf("%q leaves its folder of the cache", ref)
		}
	})
}
