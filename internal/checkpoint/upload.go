package checkpoint

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/minio/minio-go/v7"

	"bora/internal/progress"
)

// Upload copies the files of the checkpoint in dir to an s3:// URL, which Resolve
// then reads. config.json goes last, so a cut upload is never taken for a model,
// and calling Upload again sends only what is missing. A prefix that holds any
// other file, or another whole model, is refused. log, which may be nil, gets the progress.
func Upload(ctx context.Context, dir, location string, log io.Writer) error {
	if err := upload(ctx, dir, location, log); err != nil {
		return fmt.Errorf("uploading %s to %s: %w", dir, location, err)
	}
	return nil
}

func upload(ctx context.Context, dir, location string, log io.Writer) error {
	if _, err := assembleLocal(ctx, dir, Options{}); err != nil {
		return err
	}
	names, err := filesWithConfigLast(dir)
	if err != nil {
		return err
	}
	b, err := openBucketFolder(ctx, location)
	if err != nil {
		return err
	}
	missing, err := b.plan(ctx, dir, names)
	if err != nil {
		return err
	}
	var total int64
	for _, file := range missing {
		total += file.size
	}
	meter := progress.StartTransfer(log, "uploading", total)
	defer meter.Stop()
	for _, file := range missing {
		// minio-go aborts an upload that fails, but a store keeps, and charges for, the
		// parts of one that was killed. Uploading needs no right to remove them.
		_ = b.client.RemoveIncompleteUpload(ctx, b.bucket, b.prefix+file.name)
		_, err := b.client.FPutObject(ctx, b.bucket, b.prefix+file.name, filepath.Join(dir, file.name),
			minio.PutObjectOptions{UserMetadata: map[string]string{digestHeader: file.digest}})
		if err != nil {
			return fmt.Errorf("%s: %w", file.name, b.explain(err))
		}
		meter.Add(file.size)
	}
	return nil
}

// CheckUpload fails unless the bucket of an s3:// URL exists, and its prefix may
// be listed and written. It makes no object: it begins an upload, and abandons it.
func CheckUpload(ctx context.Context, location string) error {
	b, err := openBucketFolder(ctx, location)
	if err != nil {
		return fmt.Errorf("listing %s: %w", location, err)
	}
	core, key := minio.Core{Client: b.client}, b.prefix+".bora-probe"
	upload, err := core.NewMultipartUpload(ctx, b.bucket, key, minio.PutObjectOptions{})
	if err != nil {
		return fmt.Errorf("writing to %s: %w", location, b.explain(err))
	}
	// An upload needs no right to abort, and this one has no parts.
	_ = core.AbortMultipartUpload(context.WithoutCancel(ctx), b.bucket, key, upload)
	return nil
}

type localFile struct {
	name, digest string
	size         int64
}

// plan returns the files that the bucket lacks, in order.
func (b *bucketFolder) plan(ctx context.Context, dir string, names []string) ([]localFile, error) {
	objects := b.objects
	for _, name := range slices.Sorted(maps.Keys(objects)) {
		if !slices.Contains(names, name) {
			return nil, fmt.Errorf("the prefix already holds %s, which is not part of this model: choose another", name)
		}
	}
	_, whole := objects[ConfigFile]
	var missing []localFile
	for _, name := range names {
		file, err := describeFile(dir, name)
		if err != nil {
			return nil, err
		}
		var uploaded string
		_, exists := objects[name]
		if exists {
			if uploaded, err = b.digest(ctx, name); err != nil {
				return nil, err
			}
		}
		switch {
		case uploaded == file.digest:
		case whole || exists && uploaded == "":
			// Only the leavings of a cut Upload may be overwritten.
			return nil, fmt.Errorf("the prefix already holds another model (%s differs): choose another", name)
		default:
			missing = append(missing, file)
		}
	}
	return missing, nil
}

func describeFile(dir, name string) (localFile, error) {
	file, err := os.Open(filepath.Join(dir, name))
	if err != nil {
		return localFile{}, err
	}
	defer file.Close()
	hash := sha256.New()
	size, err := io.Copy(hash, file)
	return localFile{name: name, digest: hex.EncodeToString(hash.Sum(nil)), size: size}, err
}
