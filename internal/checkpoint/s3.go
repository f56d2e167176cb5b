package checkpoint

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/minio/minio-go/v7/pkg/s3utils"
)

const (
	s3Scheme = "s3://"
	// digestHeader carries an object's SHA-256: a multipart upload's ETag is no checksum of it.
	digestHeader = "X-Amz-Meta-Sha256"
	// probeTimeout bounds the trial of a virtual-hosted name, which may not exist.
	probeTimeout = 3 * time.Second
)

// newS3Transport is replaced by tests, which may reach only their own servers.
var newS3Transport = minio.DefaultTransport

var addressingStyles = map[string]minio.BucketLookupType{"path": minio.BucketLookupPath, "virtual": minio.BucketLookupDNS}

// bucketFolder is the objects of a checkpoint under one prefix of a bucket.
type bucketFolder struct {
	client *minio.Client
	// host and options are those that the client was made with.
	host    string
	options minio.Options
	bucket  string
	// prefix is empty or ends with a slash.
	prefix string
	// objects are those that were there when it was opened.
	objects map[string]minio.ObjectInfo
}

func openBucketFolder(ctx context.Context, location string) (*bucketFolder, error) {
	path, isS3 := strings.CutPrefix(location, s3Scheme)
	bucket, prefix, _ := strings.Cut(path, "/")
	if !isS3 || bucket == "" {
		return nil, errors.New("expected a URL such as s3://bucket/folder")
	}
	if prefix = strings.Trim(prefix, "/"); prefix != "" {
		prefix += "/"
	}
	profile, err := readAWSProfile()
	if err != nil {
		return nil, err
	}
	endpoint, err := url.Parse(profile.endpoint())
	if err != nil || endpoint.Scheme != "http" && endpoint.Scheme != "https" || strings.Trim(endpoint.Path, "/") != "" {
		return nil, fmt.Errorf("AWS_ENDPOINT_URL or the profile's endpoint_url is %q: it must be an http:// or https:// URL without a path", profile.endpoint())
	}
	b := &bucketFolder{host: endpoint.Host, bucket: bucket, prefix: prefix, options: minio.Options{
		Secure: endpoint.Scheme == "https", Region: profile.region(), BucketLookup: addressingStyles[profile.values["s3.addressing_style"]],
	}}
	if b.options.Transport, err = newS3Transport(b.options.Secure); err != nil {
		return nil, err
	}
	b.options.Creds, err = profile.credentials(&credentials.CredContext{Client: &http.Client{Transport: b.options.Transport, Timeout: defaultStall}, Context: ctx})
	if err != nil {
		return nil, err
	}

	err = b.connect(ctx)
	// minio-go puts the bucket in the path except at a few stores that it knows. Those
	// that take only BUCKET.HOST each refuse that in their own words.
	if minio.ToErrorResponse(err).StatusCode != 0 && b.options.BucketLookup == minio.BucketLookupAuto &&
		net.ParseIP(endpoint.Hostname()) == nil && !s3utils.IsVirtualHostSupported(*endpoint, bucket) {
		probe, cancel := context.WithTimeout(ctx, probeTimeout)
		defer cancel()
		b.options.BucketLookup = minio.BucketLookupDNS
		switch hosted := b.connect(probe); {
		case hosted == nil:
			return b, nil
		case minio.ToErrorResponse(hosted).StatusCode != 0 && hosted.Error() != err.Error():
			return nil, fmt.Errorf("%w; and at %s.%s: %w", b.explain(err), bucket, b.host, b.explain(hosted))
		}
	}
	return b, b.explain(err)
}

// connect makes the client and lists the objects, in the region that the store names if ours is wrong.
func (b *bucketFolder) connect(ctx context.Context) error {
	err := b.list(ctx)
	if region := minio.ToErrorResponse(err).Region; region != "" && region != b.options.Region {
		b.options.Region = region
		return b.list(ctx)
	}
	return err
}

func (b *bucketFolder) list(ctx context.Context) (err error) {
	if b.client, err = minio.New(b.host, &b.options); err != nil {
		return err
	}
	b.objects = map[string]minio.ObjectInfo{}
	return b.listFolder(ctx, "")
}

// listFolder adds a folder's objects. folder is empty for the top, or else ends with a slash.
func (b *bucketFolder) listFolder(ctx context.Context, folder string) error {
	for object := range b.client.ListObjectsIter(ctx, b.bucket, minio.ListObjectsOptions{Prefix: b.prefix + folder}) {
		if object.Err != nil {
			return object.Err
		}
		if name := strings.TrimPrefix(object.Key, b.prefix); mayBelong(name) {
			b.objects[name] = object
		} else if folder == "" && name == templatesFolder+"/" {
			if err := b.listFolder(ctx, name); err != nil {
				return err
			}
		}
	}
	return ctx.Err()
}

// digest returns the SHA-256 that Upload recorded, or nothing for another program's object.
func (b *bucketFolder) digest(ctx context.Context, name string) (string, error) {
	info, err := b.client.StatObject(ctx, b.bucket, b.prefix+name, minio.StatObjectOptions{})
	return info.Metadata.Get(digestHeader), b.explain(err)
}

func (b *bucketFolder) explain(err error) error {
	switch {
	case minio.ToErrorResponse(err).StatusCode != http.StatusForbidden:
		return err
	case b.options.Creds == nil:
		return fmt.Errorf("%w (no credentials were found, so the request was unsigned: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE)", err)
	}
	return fmt.Errorf("%w (check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE)", err)
}

func resolveS3(ctx context.Context, location string, options Options) (Folder, error) {
	b, err := openBucketFolder(ctx, location)
	if err != nil {
		return Folder{}, err
	}
	objects := b.objects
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
		return body, offset, b.explain(err)
	}
}
