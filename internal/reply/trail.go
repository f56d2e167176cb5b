package reply

// trail follows a candidate that a ban may rewind. It keeps only a few places, since a grammar's
// state can be large, and reads again from the latest of them that the rewinding has left.
type trail struct {
	now place
	// saved are the start and two later places, in order.
	saved [3]place
}

// savedEvery is in tokens. Few rewindings go further back.
const savedEvery = 16

func newTrail(start place) trail { return trail{start, [3]place{start, start, start}} }

// follow makes now the place after reply. read takes one token. Without its last token, reply
// must begin the one that follow was last given, as it does for a Guide and a Censor.
func (t *trail) follow(reply []int32, read func(p *place, token int32)) {
	if kept := int32(max(len(reply)-1, 0)); t.now.tokens > kept {
		for t.saved[2].tokens > kept {
			t.saved[2], t.saved[1] = t.saved[1], t.saved[0]
		}
		t.now = t.saved[2]
	}
	for _, token := range reply[t.now.tokens:] {
		if t.now.tokens >= t.saved[2].tokens+savedEvery {
			t.saved[1], t.saved[2] = t.saved[2], t.now
		}
		read(&t.now, token)
	}
}
