package prompt

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

// Between renderings, a scorer's input may wait for its turn at a full memory budget.
func TestOnlyRenderingCountsAgainstATemplatesTime(t *testing.T) {
	// It is long enough to look at the clock.
	template := chatTemplate(t, `{% for i in range(2000) %}{{ messages[0].content }}{% endfor %}`)
	synctest.Test(t, func(t *testing.T) {
		chat := chatOf("u:a")
		r, err := template.newRenderer(t.Context(), template.plain, chat)
		if err != nil {
			t.Fatal(err)
		}
		time.Sleep(2 * renderTimeout)
		if _, err := r.run(chat.Messages, nil, false, ""); err != nil {
			t.Errorf("after a wait, got %v", err)
		}
		r.spent = 2 * renderTimeout
		if _, err := r.run(chat.Messages, nil, false, ""); !errors.Is(err, ErrTemplateLimit) {
			t.Errorf("after long renderings, got %v", err)
		}
	})
}
