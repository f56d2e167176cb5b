package checkpoint

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

const (
	s3Scheme = "s3://"
	// digestHeader carries an object's SHA-256: a multipart upload's ETag is no checksum of it.
	digestHeader = "X-Amz-Meta-Sha256"
	// roleTimeout bounds the search for a role's credentials, which off AWS goes unanswered.
	roleTimeout = 3 * time.Second
)

// bucketFolder is the objects directly under one prefix of a bucket.
type bucketFolder struct {
	client *minio.Client
	bucket string
	// prefix is empty or ends with a slash.
	prefix string
}

func openBucketFolder(location string) (*bucketFolder, error) {
	path, isS3 := strings.CutPrefix(location, s3Scheme)
	bucket, prefix, _ := strings.Cut(path, "/")
	if !isS3 || bucket == "" {
		return nil, errors.New("expected a URL such as s3://bucket/folder")
	}
	if prefix = strings.Trim(prefix, "/"); prefix != "" {
		prefix += "/"
	}
	address := cmp.Or(os.Getenv("AWS_ENDPOINT_URL_S3"), os.Getenv("AWS_ENDPOINT_URL"), "https://s3.amazonaws.com")
	endpoint, err := url.Parse(address)
	if err != nil || endpoint.Scheme != "http" && endpoint.Scheme != "https" || strings.Trim(endpoint.Path, "/") != "" {
		return nil, fmt.Errorf("AWS_ENDPOINT_URL is %q: it must be an http:// or https:// URL without a path", address)
	}
	client, err := minio.New(endpoint.Host, &minio.Options{
		Creds:  credentials.NewChainCredentials(credentialProviders()),
		Secure: endpoint.Scheme == "https",
		Region: cmp.Or(os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION")),
	})
	return &bucketFolder{client, bucket, prefix}, err
}

func credentialProviders() []credentials.Provider {
	providers := []credentials.Provider{&credentials.EnvAWS{}, &credentials.FileAWSCredentials{}}
	// minio-go has one provider for all kinds of role, and it knows no switch for the instance's.
	hasOwnRole := cmp.Or(os.Getenv("AWS_WEB_IDENTITY_TOKEN_FILE"),
		os.Getenv("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"), os.Getenv("AWS_CONTAINER_CREDENTIALS_FULL_URI")) != ""
	if hasOwnRole || !strings.EqualFold(os.Getenv("AWS_EC2_METADATA_DISABLED"), "true") {
		providers = append(providers, &credentials.IAM{Client: &http.Client{Timeout: roleTimeout}})
	}
	return providers
}

func (b *bucketFolder) list(ctx context.Context) (map[string]minio.ObjectInfo, error) {
	objects := map[string]minio.ObjectInfo{}
	for object := range b.client.ListObjectsIter(ctx, b.bucket, minio.ListObjectsOptions{Prefix: b.prefix}) {
		if object.Err != nil {
			return nil, explainS3(object.Err)
		}
		if name := strings.TrimPrefix(object.Key, b.prefix); isPlainName(name) {
			objects[name] = object
		}
	}
	return objects, ctx.Err()
}

// digest returns the SHA-256 that Upload recorded, or nothing for another program's object.
func (b *bucketFolder) digest(ctx context.Context, name string) (string, error) {
	info, err := b.client.StatObject(ctx, b.bucket, b.prefix+name, minio.StatObjectOptions{})
	return info.Metadata.Get(digestHeader), explainS3(err)
}

func explainS3(err error) error {
	if minio.ToErrorResponse(err).StatusCode == http.StatusForbidden {
		return fmt.Errorf("%w (check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE)", err)
	}
	return err
}

func resolveS3(ctx context.Context, location string, options Options) (Folder, error) {
	b, err := openBucketFolder(location)
	if err != nil {
		return Folder{}, err
	}
	objects, err := b.list(ctx)
	if err != nil {
		return Folder{}, err
	}
	if len(objects) == 0 {
		return Folder{}, errors.New("there are no objects under this prefix")
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return Folder{}, err
	}
	// A change to any object gives a new folder, so that two versions never mix.
	names := slices.Sorted(maps.Keys(objects))
	version := sha256.New()
	fmt.Fprintln(version, b.client.EndpointURL(), b.bucket, b.prefix)
	for _, name := range names {
		fmt.Fprintf(version, "%q %s %d\n", name, objects[name].ETag, objects[name].Size)
	}
	dir := filepath.Join(cache, "bora", "s3", fmt.Sprintf("%x", version.Sum(nil)[:16]))

	fetch := func(ctx context.Context, names ...string) error {
		var downloads []download
		for _, name := range names {
			d := download{
				name: name, path: filepath.Join(dir, name), lockPath: filepath.Join(dir, ".locks", name),
				size: objects[name].Size, stall: defaultStall, newHash: sha256.New, open: b.opener(objects[name]),
			}
			if hasSize(d.path, d.size) {
				continue
			}
			if d.digest, err = b.digest(ctx, name); err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
			downloads = append(downloads, d)
		}
		return downloadAll(ctx, downloads, options.Progress)
	}
	return origin{dir: dir, names: names, fetch: fetch}.assemble(ctx, options)
}

func (b *bucketFolder) opener(object minio.ObjectInfo) func(context.Context, int64) (io.ReadCloser, int64, error) {
	return func(ctx context.Context, offset int64) (io.ReadCloser, int64, error) {
		var options minio.GetObjectOptions
		err := options.SetMatchETag(object.ETag)
		if offset > 0 {
			err = errors.Join(err, options.SetRange(offset, 0))
		}
		if err != nil {
			return nil, 0, err
		}
		body, _, header, err := minio.Core{Client: b.client}.GetObject(ctx, b.bucket, object.Key, options)
		if header.Get("Content-Range") == "" {
			offset = 0
		}
		return body, offset, explainS3(err)
	}
}
