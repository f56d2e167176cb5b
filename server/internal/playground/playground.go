// Package playground serves the page at /, on which a person chats with the model
// and watches every candidate. The page calls the routes of package native. The arena's
// page uses the files in assets/shared too. The handler is safe for concurrent use.
package playground

import (
	"embed"
	"net/http"
	"path"
	"strings"
)

//go:embed assets
var assets embed.FS

// contentPolicy lets the page load its own files and call its own server, and
// makes the browser refuse any attempt to turn a string into markup.
const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

// contentTypes is fixed, since the system's table differs between machines.
var contentTypes = map[string]string{
	".html": "text/html; charset=utf-8",
	".js":   "text/javascript; charset=utf-8",
	".css":  "text/css; charset=utf-8",
	".svg":  "image/svg+xml",
}

// Handler serves the page at / and its files at /playground/NAME.
func Handler() http.Handler { return Files(assets, "/playground/") }

// Files serves the folder assets of files: index.html at /, and each at prefix + NAME.
func Files(files embed.FS, prefix string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		name, found := strings.CutPrefix(r.URL.Path, prefix)
		if r.URL.Path == "/" {
			name, found = "index.html", true
		}
		contents, err := files.ReadFile("assets/" + name)
		if !found || err != nil {
			http.NotFound(w, r)
			return
		}
		header := w.Header()
		header.Set("Content-Type", contentTypes[path.Ext(name)])
		header.Set("Content-Security-Policy", contentPolicy)
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Referrer-Policy", "no-referrer")
		header.Set("Cache-Control", "no-cache")
		_, _ = w.Write(contents) // it fails only when the client has gone
	})
}
