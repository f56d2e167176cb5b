package checkpoint

import (
	"cmp"
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"
)

var (
	hubID      = regexp.MustCompile(`^(\w[\w.-]*/)?\w[\w.-]*$`)
	commitHash = regexp.MustCompile(`^[0-9a-f]{40}$`)
	blobHash   = regexp.MustCompile(`^([0-9a-f]{40}|[0-9a-f]{64})$`)
)

// repository is one revision of a model on the hub. Its files are kept in the
// cache layout of huggingface_hub, so that each program finds the other's:
//
//	models--OWNER--NAME/blobs/HASH
//	models--OWNER--NAME/snapshots/COMMIT/FILE -> ../../blobs/HASH
//	models--OWNER--NAME/refs/REVISION            holds COMMIT
type repository struct {
	id, revision string
}

func parseHubID(ref string) (repository, bool) {
	id, revision, pinned := strings.Cut(ref, "@")
	if !pinned {
		revision = "main"
	}
	// Both parts become paths in the cache.
	ok := hubID.MatchString(id) && !strings.Contains(id, "..") && !strings.Contains(id, "--") &&
		fs.ValidPath(revision) && revision != "."
	return repository{id, revision}, ok
}

func (r repository) folderName() string { return "models--" + strings.ReplaceAll(r.id, "/", "--") }

func (r repository) resolve(ctx context.Context, options Options) (Folder, error) {
	client, err := newHubClient()
	if err != nil {
		return Folder{}, err
	}
	return retry(ctx, func() (Folder, error) {
		folder, err := r.downloadOrCached(ctx, client, options)
		if errors.Is(err, errBusyListing) {
			return folder, err
		}
		return folder, backoff.Permanent(err)
	}, func(_ error, pause time.Duration) {
		fmt.Fprintf(options.Progress, "%v; asking again in %v\n", errBusyListing, pause.Round(time.Second))
	})
}

// downloadOrCached turns to the cache when huggingface_hub does: at once, and on
// any failure or refusal of the hub's, except that it has no such revision.
func (r repository) downloadOrCached(ctx context.Context, client *hubClient, options Options) (Folder, error) {
	cause := errors.New("HF_HUB_OFFLINE is set")
	if !client.offline {
		folder, err := r.download(ctx, client, options)
		if ctx.Err() != nil {
			return Folder{}, ctx.Err()
		}
		if !errors.As(err, &transientError{}) && !errors.As(err, &refusalError{}) {
			return folder, err
		}
		cause = err
	}

	folder, err := r.cached(ctx, client.cache, options)
	switch absent := errors.Is(err, errIncomplete) || errors.Is(err, fs.ErrNotExist); {
	case absent && errors.As(cause, &refusalError{}):
		return Folder{}, cause
	case absent:
		return Folder{}, fmt.Errorf("there is no such folder and no whole copy in %s, and %w: %w", client.cache, ErrUnreachable, cause)
	case err == nil && !client.offline:
		fmt.Fprintf(options.Progress, "using the cached copy of %s, since asking the hub failed: %v\n", r.id, cause)
	}
	return folder, err
}

func (r repository) cached(ctx context.Context, cache string, options Options) (Folder, error) {
	root := filepath.Join(cache, r.folderName())
	commit := r.revision
	if !commitHash.MatchString(commit) {
		content, err := os.ReadFile(filepath.Join(root, "refs", r.revision))
		if err != nil {
			return Folder{}, err
		}
		if commit = strings.TrimSpace(string(content)); !commitHash.MatchString(commit) {
			return Folder{}, errIncomplete
		}
	}
	return assembleLocal(ctx, filepath.Join(root, "snapshots", commit), options)
}

func (r repository) download(ctx context.Context, client *hubClient, options Options) (Folder, error) {
	commit, files, err := client.list(ctx, r)
	if err != nil {
		return Folder{}, err
	}
	root := filepath.Join(client.cache, r.folderName())
	snapshot := filepath.Join(root, "snapshots", commit)
	fetch := func(ctx context.Context, names ...string) error {
		var downloads []download
		for _, name := range names {
			if hasSize(filepath.Join(snapshot, name), files[name].Size) {
				continue
			}
			d, err := r.describeBlob(client, commit, files[name])
			if err != nil {
				return err
			}
			downloads = append(downloads, d)
		}
		if err := downloadAll(ctx, downloads, options.Progress); err != nil {
			return err
		}
		for _, d := range downloads {
			blob := strings.Repeat("../", 2+strings.Count(d.name, "/")) + "blobs/" + d.digest
			link := func(path string) error { return os.Symlink(blob, path) }
			if err := replace(filepath.Join(snapshot, d.name), link); err != nil {
				return err
			}
		}
		return nil
	}
	folder, err := origin{dir: snapshot, names: slices.Sorted(maps.Keys(files)), fetch: fetch}.assemble(ctx, options)
	if err != nil || r.revision == commit || options.NoWeights {
		return folder, err
	}
	// The ref moves last, so that a cut update leaves the older snapshot in use.
	ref := filepath.Join(root, "refs", r.revision)
	if current, _ := os.ReadFile(ref); string(current) == commit {
		return folder, nil
	}
	return folder, replace(ref, func(path string) error { return os.WriteFile(path, []byte(commit), 0o666) })
}

func (r repository) describeBlob(client *hubClient, commit string, file hubFile) (download, error) {
	digest := cmp.Or(file.LFS.OID, file.OID)
	if !blobHash.MatchString(digest) {
		// The hub masks the checksums of a gated model's files.
		return download{}, client.accessError(r, "it gives no checksum for "+file.Path)
	}
	return download{
		name:     file.Path,
		path:     filepath.Join(client.cache, r.folderName(), "blobs", digest),
		lockPath: filepath.Join(client.cache, ".locks", r.folderName(), digest+".lock"),
		size:     file.Size,
		stall:    client.stall,
		digest:   digest,
		newHash: func() hash.Hash {
			if file.LFS.OID != "" {
				return sha256.New()
			}
			gitObject := sha1.New()
			fmt.Fprintf(gitObject, "blob %d\x00", file.Size)
			return gitObject
		},
		open: func(ctx context.Context, offset int64) (io.ReadCloser, int64, error) {
			return client.open(ctx, r, commit, file.Path, offset)
		},
	}, nil
}

// replace puts what create makes at path in one step.
func replace(path string, create func(temporary string) error) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	scratch, err := os.MkdirTemp(filepath.Dir(path), ".new-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	temporary := filepath.Join(scratch, "entry")
	if err := create(temporary); err != nil {
		return err
	}
	return os.Rename(temporary, path)
}
