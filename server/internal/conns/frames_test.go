package conns

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"golang.org/x/net/http2"
)

func TestTheCursorFindsWhereAFrameMayGo(t *testing.T) {
	var wire bytes.Buffer
	framer := http2.NewFramer(&wire, &wire)
	var want []int
	gap := func() error {
		want = append(want, wire.Len())
		return nil
	}
	if err := errors.Join(
		framer.WriteSettings(), gap(),
		framer.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: goAwayNotice}),
		framer.WriteContinuation(1, false, goAwayNotice),
		framer.WriteContinuation(1, true, nil), gap(),
		framer.WriteData(1, true, make([]byte, 70000)), gap(),
	); err != nil {
		t.Fatal(err)
	}
	var cursor frameCursor
	var got []int
	for i, b := range wire.Bytes() {
		if cursor.advance([]byte{b}); cursor.between() {
			got = append(got, i+1)
		}
	}
	if !slices.Equal(got, want) || cursor.sawGoAway {
		t.Errorf("gaps after %v, want %v; GOAWAY seen: %v", got, want, cursor.sawGoAway)
	}

	wire.Reset()
	if err := framer.WriteGoAway(1<<31-1, http2.ErrCodeNo, nil); err != nil || !bytes.Equal(wire.Bytes(), goAwayNotice) {
		t.Errorf("the notice is not %v: %v", wire.Bytes(), err)
	}
	if cursor.advance(wire.Bytes()); !cursor.sawGoAway || !cursor.between() {
		t.Errorf("after GOAWAY: %+v", cursor)
	}
}
