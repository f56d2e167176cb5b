package checkpoint

import (
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/minio/minio-go/v7"
)

// s3Proxy stands before the real server, to count transfers and to refuse uploads.
type s3Proxy struct {
	// location is a prefix of this test's own.
	location string

	mutex     sync.Mutex
	refusePut string
	// beforePart, unless nil, is told of each part of an upload, and says whether it may go on.
	beforePart func(number string) bool
	puts, gets []string
}

func startS3(t *testing.T) *s3Proxy {
	bucket := os.Getenv("BORA_TEST_S3")
	if bucket == "" {
		t.Skip("this test needs an S3 server: .ci/checks/storage.sh starts one and sets BORA_TEST_S3")
	}
	p := &s3Proxy{location: bucket + "/" + rand.Text() + "/a model"}
	forward := httputil.NewSingleHostReverseProxy(must(url.Parse(os.Getenv("AWS_ENDPOINT_URL"))))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if p.record(r) {
			forward.ServeHTTP(w, r)
		} else {
			w.WriteHeader(http.StatusBadRequest)
		}
	}))
	t.Cleanup(server.Close)
	t.Setenv("AWS_ENDPOINT_URL", server.URL)
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	t.Setenv("HOME", t.TempDir())
	return p
}

func (p *s3Proxy) record(r *http.Request) (allowed bool) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	name := path.Base(r.URL.Path)
	switch part := r.URL.Query().Get("partNumber"); {
	case r.Method == http.MethodPut && name == p.refusePut, part != "" && p.beforePart != nil && !p.beforePart(part):
		return false
	case r.Method == http.MethodPut:
		p.puts = append(p.puts, name)
	case r.Method == http.MethodGet && r.URL.RawQuery == "":
		p.gets = append(p.gets, name+r.Header.Get("Range"))
	}
	return true
}

// reset returns the transfers so far, and says which upload to refuse next.
func (p *s3Proxy) reset(refusePut string) (puts, gets []string) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	puts, gets, p.puts, p.gets, p.refusePut = p.puts, p.gets, nil, nil, refusePut
	return puts, gets
}

// put stores an object as another program would.
func (p *s3Proxy) put(t *testing.T, name, content string, metadata map[string]string) {
	b := must(openBucketFolder(t.Context(), p.location))
	_, err := b.client.PutObject(t.Context(), b.bucket, b.prefix+name, strings.NewReader(content), int64(len(content)),
		minio.PutObjectOptions{UserMetadata: metadata})
	check(t, err)
}

func (p *s3Proxy) wantModel(t *testing.T, model files) Folder {
	t.Helper()
	folder, err := Resolve(t.Context(), p.location, Options{})
	check(t, err)
	model.wantIn(t, folder.Dir, slices.Collect(maps.Keys(model))...)
	return folder
}

func TestS3RoundTrip(t *testing.T) {
	s3, model := startS3(t), shardedModel()
	model[shard1] = weightsFile("a", 20<<20) // Enough for a multipart upload.
	check(t, Upload(t.Context(), model.write(t), s3.location+"/", nil))
	dir := s3.wantModel(t, model).Dir

	s3.reset("")
	check(t, os.Remove(filepath.Join(dir, shard1)))
	check(t, os.WriteFile(filepath.Join(dir, shard1+".incomplete"), []byte(model[shard1][:900]), 0o666))
	s3.wantModel(t, model)
	if _, gets := s3.reset(""); !slices.Equal(gets, []string{shard1 + "bytes=900-"}) {
		t.Errorf("fetched %q, want only the rest of the cut file", gets)
	}

	s3.put(t, shard2, "damaged", map[string]string{digestHeader: sha256Hex(model[shard2])})
	wantError(t, resolveError(t, s3.location), shard2, "checksum")
}

func TestS3CarriesTheTemplateForTools(t *testing.T) {
	s3, model := startS3(t), shardedModel()
	model[ToolTemplateFile] = "{{ tools }}"
	check(t, Upload(t.Context(), model.write(t), s3.location, nil))
	s3.wantModel(t, model)

	model[ToolTemplateFile] = "{{ tools[0] }}"
	s3.put(t, ToolTemplateFile, model[ToolTemplateFile], nil)
	s3.wantModel(t, model)
}

func TestS3CutUploadIsNoModelAndResumes(t *testing.T) {
	s3, model := startS3(t), shardedModel()
	dir := model.write(t)
	wantError(t, resolveError(t, s3.location), "no objects")
	for _, cut := range []string{shard2, "tokenizer.json", ConfigFile} {
		s3.reset(cut)
		wantError(t, Upload(t.Context(), dir, s3.location, nil), cut)
		wantError(t, resolveError(t, s3.location), "incomplete")
	}
	s3.reset("")
	for range 2 {
		check(t, Upload(t.Context(), dir, s3.location, nil))
	}
	if puts, _ := s3.reset(""); !slices.Equal(puts, []string{ConfigFile}) {
		t.Errorf("sent %q, want only what was missing", puts)
	}
	s3.wantModel(t, model)
}

func (p *s3Proxy) unfinished(t *testing.T) (keys []string) {
	b := must(openBucketFolder(t.Context(), p.location))
	for upload := range b.client.ListIncompleteUploads(t.Context(), b.bucket, b.prefix, true) {
		check(t, upload.Err)
		keys = append(keys, upload.Key)
	}
	return keys
}

func (p *s3Proxy) wantNothingLeft(t *testing.T) {
	t.Helper()
	if left := p.unfinished(t); len(left) > 0 {
		t.Errorf("the uploads of %q are left", left)
	}
}

func TestS3FailedUploadLeavesNoParts(t *testing.T) {
	model := shardedModel()
	model[shard1] = weightsFile("a", 20<<20)
	dir := model.write(t)
	for _, interrupted := range []bool{false, true} {
		t.Run(fmt.Sprint("interrupted=", interrupted), func(t *testing.T) {
			s3 := startS3(t)
			// An earlier run was killed.
			b := must(openBucketFolder(t.Context(), s3.location))
			must(minio.Core{Client: b.client}.NewMultipartUpload(t.Context(), b.bucket, b.prefix+shard1, minio.PutObjectOptions{}))
			if left := s3.unfinished(t); len(left) != 1 {
				t.Fatalf("the store lists the unfinished uploads %q, want one", left)
			}
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			s3.beforePart = func(number string) bool {
				if number == "2" && interrupted {
					cancel()
				}
				return number != "2"
			}
			wantError(t, Upload(ctx, dir, s3.location, nil), shard1)
			s3.wantNothingLeft(t)
		})
	}
}

func TestS3UploadCheck(t *testing.T) {
	s3 := startS3(t)
	check(t, CheckUpload(t.Context(), s3.location))
	s3.wantNothingLeft(t)
	wantError(t, resolveError(t, s3.location), "no objects")
	wantError(t, CheckUpload(t.Context(), "s3://mistyped/model"), "s3://mistyped/model", "bucket does not exist")
}

func TestS3UploadOverwritesNoModel(t *testing.T) {
	s3, model, other := startS3(t), shardedModel(), shardedModel()
	check(t, Upload(t.Context(), model.write(t), s3.location, nil))
	other[shard2] = weightsFile("b", 101)
	wantError(t, Upload(t.Context(), other.write(t), s3.location, nil), "another model")
	delete(other, "tokenizer.json")
	wantError(t, Upload(t.Context(), other.write(t), s3.location, nil), "already holds tokenizer.json")
	s3.wantModel(t, model)
}

func TestS3ModelFromAnotherProgram(t *testing.T) {
	s3, model := startS3(t), shardedModel()
	for name, content := range model {
		if name != shard2 {
			s3.put(t, name, content, nil)
		}
	}
	wantError(t, resolveError(t, s3.location), shard2+" is missing")
	// The second version has the size of the first.
	for _, tensor := range []string{"b", "c"} {
		model[shard2] = weightsFile(tensor, 100)
		s3.put(t, shard2, model[shard2], nil)
		s3.wantModel(t, model)
	}
}

func TestS3Credentials(t *testing.T) {
	s3, model := startS3(t), shardedModel()
	dir := model.write(t)
	profile := "[team]\naws_access_key_id = " + os.Getenv("AWS_ACCESS_KEY_ID") + "\naws_secret_access_key = " + os.Getenv("AWS_SECRET_ACCESS_KEY")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "mistyped")
	wantError(t, Upload(t.Context(), dir, s3.location, nil), "AWS_SECRET_ACCESS_KEY")

	t.Setenv("AWS_ACCESS_KEY_ID", "")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "")
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", filepath.Join(files{"credentials": profile}.write(t), "credentials"))
	t.Setenv("AWS_PROFILE", "team")
	check(t, Upload(t.Context(), dir, s3.location, nil))
	s3.wantModel(t, model)
}

func TestBadStorageSettings(t *testing.T) {
	startStore(t)
	t.Setenv("AWS_ENDPOINT_URL", "no-scheme")
	wantError(t, resolveError(t, "s3://"), "s3://bucket/folder")
	wantError(t, resolveError(t, "s3://bucket/folder"), "AWS_ENDPOINT_URL")
	wantError(t, Upload(t.Context(), t.TempDir(), "s3://bucket/folder", nil), "no config.json")
}
