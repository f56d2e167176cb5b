package conns

import (
	"net"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestTheOrderOfShedding(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := New(Options{MemoryBytes: 1 << 30})
		open := func() *Conn {
			socket, _ := net.Pipe()
			return s.Add(socket)
		}
		begin := func(c *Conn, bodyBytes int) *Request {
			r := c.Begin(httptest.NewRecorder(), httptest.NewRequest("POST", "/", nil))
			if _, err := r.Receive(strings.NewReader(strings.Repeat(" ", bodyBytes))); err != nil {
				t.Fatal(err)
			}
			return r
		}
		silent := open()
		time.Sleep(2 * slow)
		// A proxy's connection has work under way, and a burst of requests whose handlers have not started.
		proxy := open()
		proxy.arrived([]byte(preface))
		if err := begin(proxy, 0).HandOver(true, func(int) error { return nil }); err != nil {
			t.Fatal(err)
		}
		proxy.incoming.streams = mostUnhandled
		proxy.recount()
		far := begin(open(), 0)
		time.Sleep(slow / 4)
		upload := begin(open(), 4<<20)
		time.Sleep(slow / 4)

		// The limit's sixteenth is kept smaller than any victim.
		var order []string
		for range 4 {
			s.MemoryBytes, s.held = 1<<10, 1<<10+1
			s.makeRoom()
			for name, shed := range map[string]bool{"silent": silent.gone, "upload": upload.dropped, "far": far.gone, "proxy": proxy.gone} {
				if shed && !slices.Contains(order, name) {
					order = append(order, name)
				}
			}
			if upload.dropped {
				upload.leave()
				upload.conn.shed()
			}
		}
		if want := []string{"silent", "upload", "far", "proxy"}; !slices.Equal(order, want) {
			t.Errorf("shed %v, want %v", order, want)
		}
	})
}
