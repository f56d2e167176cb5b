// Package checkpoint finds, fetches, reads and writes the files of a model in
// the Hugging Face layout, whether they lie in a folder, on the hub or in object
// storage. It knows nothing of architectures: package model does.
//
// Its functions are safe for concurrent use, also across processes that share a
// cache. A Weights may be read by many goroutines; a Writer belongs to one.
package checkpoint

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"bora/internal/textfile"
)

// ErrUnreachable is wrapped by the error for a model that is not whole in the
// cache while the hub does not answer, or while HF_HUB_OFFLINE forbids asking it.
var ErrUnreachable = errors.New("the hub cannot be reached")

// Options say what Resolve looks for.
type Options struct {
	// Adapter asks for a PEFT adapter instead of a model.
	Adapter bool
	// AdapterDir is the Folder.Dir of the adapter that the caller merges, if any. A
	// model that lies beside any other adapter gives an AdapterError.
	AdapterDir string
	// CheckConfig may be nil. It gets the path of the configuration file before
	// any weights are downloaded, and its error ends the search.
	CheckConfig func(path string) error
	// NoWeights neither fetches nor looks for the weights. Folder.WeightFiles is then empty.
	NoWeights bool
	// Progress gets progress bars and notices. It may be nil.
	Progress io.Writer
}

// Folder is a checkpoint whose files are all on the local disk.
type Folder struct {
	Dir string
	// WeightFiles are the names of the safetensors files that make up the model.
	WeightFiles []string
	// BesideAdapter says that an adapter lies in the same place as the model.
	BesideAdapter bool

	// checksums have been verified. Only a stored checkpoint has any.
	checksums checksums
}

// Files has the paths of all that Bora may read of the checkpoint, always in the same order.
func (f Folder) Files() (paths []string) {
	exists := func(name string) bool {
		_, err := os.Stat(filepath.Join(f.Dir, name))
		return err == nil
	}
	for _, name := range slices.Concat(f.WeightFiles, TokenizerFiles(exists), []string{GenerationFile, SettingsFile, ConfigFile, AdapterConfigFile}) {
		if exists(name) {
			paths = append(paths, filepath.Join(f.Dir, name))
		}
	}
	return paths
}

// Resolve returns the local folder for ref, which is a folder, a hub id with an
// optional @revision, or an s3:// URL. It downloads what the cache lacks, and
// verifies the checksums of a checkpoint that has them.
func Resolve(ctx context.Context, ref string, options Options) (Folder, error) {
	if options.Progress == nil {
		options.Progress = io.Discard
	}
	folder, err := resolve(ctx, ref, options)
	if err != nil {
		return Folder{}, fmt.Errorf("%s: %w", ref, err)
	}
	return folder, nil
}

func resolve(ctx context.Context, ref string, options Options) (Folder, error) {
	if strings.HasPrefix(ref, s3Scheme) {
		folder, err := resolveS3(ctx, ref, options)
		return folder, ownBase(ref, err)
	}
	info, err := os.Stat(ref)
	switch {
	case err == nil && info.IsDir():
		folder, err := assembleLocal(ctx, ref, options)
		return folder, ownBase(ref, err)
	case err == nil && strings.HasSuffix(ref, ".gguf"):
		return Folder{}, errGGUF
	case err == nil:
		return Folder{}, errors.New("this is a file: name the folder that holds the checkpoint")
	case errors.Is(err, fs.ErrPermission):
		return Folder{}, err
	}
	repository, ok := parseHubID(ref)
	if !ok {
		return Folder{}, errors.New("no such folder, and not a hub id such as owner/name or owner/name@revision")
	}
	return repository.resolve(ctx, options)
}

// ownBase makes the model in a folder the base of the adapter beside it, as transformers
// does. On the hub the named base counts: weights beside an adapter there often include it.
func ownBase(ref string, err error) error {
	if adapter, ok := errors.AsType[*AdapterError](err); ok && adapter.BesideModel {
		adapter.Base = ref
	}
	return err
}

func assembleLocal(ctx context.Context, dir string, options Options) (Folder, error) {
	names, err := fileNames(dir)
	if err != nil {
		return Folder{}, err
	}
	alreadyThere := func(context.Context, ...string) error { return nil }
	return origin{dir: dir, names: names, fetch: alreadyThere}.assemble(ctx, options)
}

// fileNames lists a folder's files, and its ToolTemplateFile. It follows the links of
// a cache's snapshot, and leaves out those whose blobs are gone.
func fileNames(dir string) ([]string, error) {
	entries, err := os.ReadDir(dir)
	var names []string
	for _, entry := range entries {
		name := entry.Name()
		if name == templatesFolder {
			name = ToolTemplateFile
		}
		if info, err := os.Stat(filepath.Join(dir, name)); err == nil && info.Mode().IsRegular() {
			names = append(names, name)
		}
	}
	return names, err
}

// maxJSONBytes is far above any configuration or index.
const maxJSONBytes = 64 << 20

// readText reads a file that should be small.
func readText(path string) ([]byte, error) {
	text, err := textfile.ReadFirst(path, maxJSONBytes+utf8.UTFMax)
	if len(text) > maxJSONBytes {
		return nil, fmt.Errorf("%s is larger than %d MiB", filepath.Base(path), maxJSONBytes>>20)
	}
	return text, err
}

// ReadJSON decodes a configuration file.
func ReadJSON(path string, value any) error {
	text, err := readText(path)
	if err != nil {
		return err
	}
	name := filepath.Base(path)
	if err := json.Unmarshal(text, value); err != nil {
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			name = fmt.Sprintf("%s, line %d", name, 1+bytes.Count(text[:syntax.Offset], []byte("\n")))
		}
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}
