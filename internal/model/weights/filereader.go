package weights

import (
	"cmp"
	"unsafe"
	"weak"

	"bora/internal/checkpoint"
	"bora/internal/device"
	"bora/internal/model/arch"
)

// fileWeights are weights that come from a checkpoint's files.
type fileWeights interface {
	reader
	// inputs lists the tensors behind each table, and then behind each linear.
	inputs() [][]checkpoint.Tensor
}

// fileReader stands between a checkpoint's mapped files and a back end. It keeps
// the disk busy with the entries that follow the one in use, and hands on only
// copies: the files may be overwritten or cut at any time, and C cannot survive a fault.
type fileReader struct {
	reader
	*checkpoint.ReadAhead
	files  *checkpoint.Weights
	inputs [][]checkpoint.Tensor
	// order has each entry's place in the layout.
	order   map[string]int
	scratch *scratch
	// tables has the copies of tables, by their address in the files. While a back end
	// keeps one, calibration and a tied head need no other.
	tables map[*byte]weak.Pointer[byte]
	// tableErr is the failure of the last table, for the linear that follows to report.
	tableErr error
}

func newFileReader(w fileWeights, files *checkpoint.Weights, scratch *scratch, l arch.Layout) *fileReader {
	r := &fileReader{reader: w, files: files, inputs: w.inputs(), order: map[string]int{}, scratch: scratch, tables: map[*byte]weak.Pointer[byte]{}}
	r.ReadAhead = checkpoint.NewReadAhead(r.inputs)
	for i, t := range l.Tables {
		r.order[t.Name] = i
	}
	for i, entry := range l.Linears {
		r.order[entry.Name] = len(l.Tables) + i
	}
	return r
}

func (r *fileReader) Table(t arch.Table) (floats device.Floats) {
	entry := r.order[t.Name]
	r.Reach(entry)
	err := r.files.Guard(func() error {
		floats = r.reader.Table(t)
		return r.copyParts(entry, floats.Parts, r.readTable)
	})
	if r.tableErr = cmp.Or(r.tableErr, err); err != nil {
		zeros := device.Part{Rows: t.Module.Rows, DType: device.BF16, Data: make([]byte, 2*t.Module.Rows*t.Cols)}
		return device.Floats{Cols: t.Cols, Parts: []device.Part{zeros}}
	}
	return floats
}

func (r *fileReader) Linear(l arch.Linear) (spec device.LinearSpec, err error) {
	entry := r.order[l.Name]
	r.Reach(entry)
	r.scratch.used = 0
	err = r.files.Guard(func() (err error) {
		if spec, err = r.reader.Linear(l); err != nil {
			return err
		}
		return r.copyParts(entry, spec.Floats.Parts, r.scratch.read)
	})
	if entry == len(r.inputs)-1 {
		*r.scratch = scratch{}
	}
	return spec, cmp.Or(r.tableErr, err)
}

// copyParts replaces those parts that are one of the entry's tensors as it lies in its file.
func (r *fileReader) copyParts(entry int, parts []device.Part, read func(checkpoint.Tensor) ([]byte, error)) (err error) {
	for i, part := range parts {
		for _, tensor := range r.inputs[entry] {
			if len(tensor.Data) > 0 && len(part.Data) == len(tensor.Data) && &part.Data[0] == &tensor.Data[0] {
				if kept := r.tables[&tensor.Data[0]].Value(); kept != nil {
					parts[i].Data = unsafe.Slice(kept, len(tensor.Data))
				} else if parts[i].Data, err = read(tensor); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func (r *fileReader) readTable(tensor checkpoint.Tensor) ([]byte, error) {
	data := make([]byte, len(tensor.Data))
	if err := tensor.Read(data); err != nil {
		return nil, err
	}
	r.tables[&tensor.Data[0]] = weak.Make(&data[0])
	return data, nil
}

// scratch holds one matrix's tensors. New memory for each would cost more in page faults than the copying does.
type scratch struct {
	buffers [][]byte
	used    int
}

func (s *scratch) read(tensor checkpoint.Tensor) ([]byte, error) {
	if s.used == len(s.buffers) {
		s.buffers = append(s.buffers, nil)
	}
	if len(s.buffers[s.used]) < len(tensor.Data) {
		s.buffers[s.used] = make([]byte, len(tensor.Data))
	}
	buffer := s.buffers[s.used][:len(tensor.Data)]
	s.used++
	return buffer, tensor.Read(buffer)
}
