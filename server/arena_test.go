package server

import (
	"context"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"testing"

	"bora/internal/tools/arena"
)

// stubArena echoes a battle's last message. The message "wait" has it wait for release.
type stubArena struct{ waiting, release chan struct{} }

func (s stubArena) Battle(ctx context.Context, input arena.Input) (arena.Offer, error) {
	chat := input.Chat()
	said := chat[len(chat)-1].Content
	if said == "wait" {
		s.waiting <- struct{}{}
		select {
		case <-s.release:
		case <-ctx.Done():
			return arena.Offer{}, ctx.Err()
		}
	}
	return arena.Offer{Replies: []string{said}}, map[string]error{"busy": arena.ErrBusy, "down": arena.ErrNoReply}[said]
}

func (stubArena) Vote(battle string, choice arena.Choice) (arena.Receipt, error) {
	return arena.Receipt{Submissions: [2]string{battle, string(choice)}, Choice: arena.Tie}, map[string]error{"old": arena.ErrUnknownBattle, "cast": arena.ErrVotedOtherwise}[battle]
}

func (stubArena) Leaderboard() (arena.Leaderboard, error) { return arena.Leaderboard{}, nil }

func startArena(t *testing.T) (*Server, stubArena) {
	stub := stubArena{make(chan struct{}), make(chan struct{})}
	s, err := listenArena(Config{HTTPAddr: "127.0.0.1:0", APIKey: "key", Logger: slog.New(slog.DiscardHandler)}, stub)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.Shutdown(t.Context()) })
	return s, stub
}

// askArena returns the status line's words and the body. headers are names and values.
func askArena(s *Server, path, body string, headers ...string) string {
	method := http.MethodPost
	if body == "" {
		method = http.MethodGet
	}
	request, _ := http.NewRequest(method, "http://"+s.HTTPAddr()+path, strings.NewReader(body))
	request.Header.Set("Authorization", "Bearer key")
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	answer, _ := io.ReadAll(response.Body)
	return response.Status + " " + string(answer)
}

func battleOver(text string) string {
	return `{"messages": [{"role": "user", "content": "` + text + `"}]}`
}

func TestArenaRoutes(t *testing.T) {
	s, _ := startArena(t)
	noKey, otherSite := []string{"Authorization", ""}, []string{"Origin", "https://other.example", "Sec-Fetch-Site", "cross-site"}
	for _, test := range []struct {
		path, body, want string
		headers          []string
	}{
		{"/v1/battles", battleOver("Hi"), `200 OK {"battle_id":null,"replies":["Hi"]}`, nil},
		{"/v1/battles", `{"bot_name": "Bo", "chat_history": [{"sender": "Al", "message": "Yo"}]}`, `["Yo"]`, nil},
		{"/v1/battles", `{"text": "Hi"}`, "chat_history: is missing", nil},
		{"/v1/battles", `{"messages": []}`, "messages: is empty", nil},
		{"/v1/battles", `{"messages": [{"role": "tool", "content": ""}]}`, "messages[0].role", nil},
		{"/v1/battles", battleOver(strings.Repeat("x", 4<<20)), "413", nil},
		{"/v1/battles", battleOver("busy"), "429", nil},
		{"/v1/battles", battleOver("down"), "503", nil},
		{"/v1/battles", battleOver("Hi"), "401", noKey},
		{"/v1/battles", battleOver("Hi"), "403", otherSite},
		{"/v1/battles/X/vote", `{"choice": "tie"}`, `200 OK {"submissions":["X","tie"],"choice":"tie","repeated":false}`, nil},
		{"/v1/battles/X/vote", `{"choice": "c"}`, "400", nil},
		{"/v1/battles/X/vote", `{}`, "choice: is required", nil},
		{"/v1/battles/old/vote", `{"choice": "a"}`, "404", nil},
		{"/v1/battles/cast/vote", `{"choice": "a"}`, `409 Conflict {"choice":"tie","error":"this battle already has another vote","submissions":["cast","a"]}`, nil},
		{"/v1/battles/X/vote", `{"choice": "a"}`, "401", noKey},
		{"/v1/battles/X/vote", `{"choice": "a"}`, "403", otherSite},
		{"/v1/leaderboard", "", "401", noKey},
		{"/health", "", "200", noKey},
		{"/", "", "<title>Bora arena", noKey},
	} {
		if got := askArena(s, test.path, test.body, test.headers...); !strings.Contains(got, test.want) {
			t.Errorf("%s %.60s %v: got %.200s, want %s", test.path, test.body, test.headers, got, test.want)
		}
	}
}

func TestArenaDrains(t *testing.T) {
	for _, want := range []string{"200 OK", "shut down before the battle finished"} {
		s, stub := startArena(t)
		answer := make(chan string)
		go func() { answer <- askArena(s, "/v1/battles", battleOver("wait")) }()
		<-stub.waiting
		grace, endGrace := context.WithCancel(t.Context())
		stopped := make(chan error)
		go func() { stopped <- s.Shutdown(grace) }()
		for strings.HasPrefix(askArena(s, "/health", ""), "200") {
		}
		if want == "200 OK" {
			close(stub.release)
		} else {
			endGrace()
		}
		if got, err := <-answer, <-stopped; err != nil || !strings.Contains(got, want) {
			t.Errorf("got %s, error %v; want %s", got, err, want)
		}
		endGrace()
	}
}
