package doctor

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
)

// reportVersion rises when a field changes its meaning; new fields leave it alone.
const reportVersion = 1

// Report is the result of an examination, and as JSON a stored format.
type Report struct {
	Version int `json:"version"`
	// Build is the commit of the binary.
	Build  string `json:"build"`
	Device Device `json:"device"`
	Small  bool   `json:"small"`
	// Complete is false if the examination was interrupted, and then so is Passed.
	Complete bool          `json:"complete"`
	Passed   bool          `json:"passed"`
	Checks   []CheckResult `json:"checks"`
	// CopyBytesPerSecond counts the bytes read and the bytes written.
	CopyBytesPerSecond float64  `json:"copy_bytes_per_second,omitempty"`
	Timings            []Timing `json:"timings"`
}

func (r *Report) clone() *Report {
	clone := *r
	clone.Checks, clone.Timings = slices.Clone(r.Checks), slices.Clone(r.Timings)
	return &clone
}

// Device says what was examined.
type Device struct {
	Kind     string `json:"kind"`
	Name     string `json:"name"`
	Detail   string `json:"detail"`
	Emulated bool   `json:"emulated"`
}

func (d Device) String() string { return fmt.Sprintf("%s (%s, %s)", d.Name, d.Kind, d.Detail) }

// CheckResult is the outcome of one check. Variant and Rows are for products.
type CheckResult struct {
	Name    string `json:"name"`
	Variant string `json:"candidate,omitempty"`
	Rows    []int  `json:"rows,omitempty"`
	Passed  bool   `json:"passed"`
	Error   string `json:"error,omitempty"`
}

func (c CheckResult) String() string {
	name := strings.TrimSpace(c.Name + " " + c.Variant)
	if c.Passed {
		return "ok    " + name
	}
	return "FAIL  " + name + ": " + strings.ReplaceAll(c.Error, "\n", "\n      ")
}

// Timing is the speed of one kernel at one size. What does not apply is zero.
type Timing struct {
	Name    string `json:"name"`
	Rows    int    `json:"rows"`
	Variant string `json:"candidate,omitempty"`
	// Unused marks a variant that the device did not choose for this size.
	Unused  bool    `json:"unused,omitempty"`
	Seconds float64 `json:"seconds"`
	// InputSeconds is a product's norm and quantizing of activations, if Seconds leaves them out.
	InputSeconds float64 `json:"input_seconds,omitempty"`
	// LibrarySeconds is cuBLASLt's bare int8 product of the same shape.
	LibrarySeconds      float64 `json:"library_seconds,omitempty"`
	BytesPerSecond      float64 `json:"bytes_per_second"`
	OperationsPerSecond float64 `json:"operations_per_second,omitempty"`
	ShareOfCopy         float64 `json:"share_of_copy,omitempty"`
	ShareOfLibrary      float64 `json:"share_of_library,omitempty"`
}

func (r *Report) failures() []CheckResult {
	return slices.DeleteFunc(slices.Clone(r.Checks), func(c CheckResult) bool { return c.Passed })
}

// Err is nil if the device passed, and otherwise says why not.
func (r *Report) Err() error {
	if failures := r.failures(); len(failures) > 0 {
		return fmt.Errorf("%d of %d checks failed, the first being %s", len(failures), len(r.Checks), failures[0].Name)
	}
	if !r.Complete {
		return fmt.Errorf("interrupted after %d checks", len(r.Checks))
	}
	return nil
}

// WriteJSON writes the whole report.
func (r *Report) WriteJSON(w io.Writer) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(r)
}

// WriteText writes the timings of the kernels in use, and the verdict.
func (r *Report) WriteText(w io.Writer) error {
	var text strings.Builder
	if len(r.Timings) > 0 {
		fmt.Fprintf(&text, "\nTimes on %s, which copies %.1f GB/s", r.Device, r.CopyBytesPerSecond/1e9)
		if r.Small {
			text.WriteString(", at shapes too small to show its speed")
		}
		text.WriteString(":\n")
		r.writeTable(&text)
	}
	text.WriteString("\n")
	for _, failure := range r.failures() {
		fmt.Fprintln(&text, failure)
	}
	if r.Device.Emulated {
		text.WriteString("This is the emulator, not a card: the shapes were small and nothing was timed.\n")
	}
	fmt.Fprintf(&text, "%d of %d checks passed.\n", len(r.Checks)-len(r.failures()), len(r.Checks))
	_, err := io.WriteString(w, text.String())
	return err
}

func (r *Report) writeTable(text *strings.Builder) {
	used := slices.DeleteFunc(slices.Clone(r.Timings), func(t Timing) bool { return t.Unused })
	slices.SortStableFunc(used, func(a, b Timing) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Rows, b.Rows)) })
	figure := func(format string, value float64) string {
		if value == 0 {
			return "-"
		}
		return fmt.Sprintf(format, value)
	}
	table := tabwriter.NewWriter(text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "kernel\trows\tµs\tinput µs\tGB/s\tof copy\tTop/s\tof cuBLASLt\tcandidate")
	for _, t := range used {
		fmt.Fprintf(table, "%s\t%d\t%.1f\t%s\t%.1f\t%s\t%s\t%s\t%s\n", t.Name, t.Rows, t.Seconds*1e6,
			figure("%.1f", t.InputSeconds*1e6), t.BytesPerSecond/1e9, figure("%.0f%%", t.ShareOfCopy*100),
			figure("%.4g", t.OperationsPerSecond/1e12), figure("%.0f%%", t.ShareOfLibrary*100), cmp.Or(t.Variant, "-"))
	}
	table.Flush()
}
