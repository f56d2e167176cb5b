package conns

import "encoding/binary"

// The parts of HTTP/2's framing that matter here, from sections 4.1 and 6 of RFC 9113.
const (
	frameHeaderBytes  = 9
	frameHeaders      = 0x1
	frameGoAway       = 0x7
	frameContinuation = 0x9
	flagEndHeaders    = 0x4
)

// goAwayNotice is a GOAWAY without an error, whose last stream is the highest there can be. The
// client opens no more streams, and those already on their way are still served. net/http's own
// GOAWAY names the last stream that it has seen, and drops those.
var goAwayNotice = []byte{0, 0, 8, frameGoAway, 0, 0, 0, 0, 0, 0x7f, 0xff, 0xff, 0xff, 0, 0, 0, 0}

// frameCursor follows one direction of an HTTP/2 connection, in whatever pieces it passes.
type frameCursor struct {
	header [frameHeaderBytes]byte
	// filled is how much of header has passed, and payload how much of the frame is still to pass.
	filled, payload int
	// continued says that a block of headers goes on in the next frame.
	continued bool
	// streams counts those whose headers have passed, the last with the number lastStream.
	streams                         int
	lastStream                      uint32
	sawAny, sawContinued, sawGoAway bool
}

// advance returns the number of frames that begin in data.
func (f *frameCursor) advance(data []byte) (frames int) {
	for len(data) > 0 {
		if f.payload > 0 {
			n := min(f.payload, len(data))
			f.payload, data = f.payload-n, data[n:]
			continue
		}
		n := copy(f.header[f.filled:], data)
		f.filled, data = f.filled+n, data[n:]
		if f.filled < frameHeaderBytes {
			break
		}
		frames, f.sawAny = frames+1, true
		f.filled, f.payload = 0, int(f.header[0])<<16|int(f.header[1])<<8|int(f.header[2])
		switch kind, flags := f.header[3], f.header[4]; kind {
		case frameHeaders, frameContinuation:
			f.continued = flags&flagEndHeaders == 0
			f.sawContinued = f.sawContinued || f.continued
			if stream := binary.BigEndian.Uint32(f.header[5:]) &^ (1 << 31); stream > f.lastStream && !f.continued {
				f.streams, f.lastStream = f.streams+1, stream
			}
		case frameGoAway:
			f.sawGoAway = true
		}
	}
	return frames
}

// between reports whether a frame of any kind may come next. The first must be SETTINGS.
func (f *frameCursor) between() bool {
	return f.sawAny && f.filled == 0 && f.payload == 0 && !f.continued
}
