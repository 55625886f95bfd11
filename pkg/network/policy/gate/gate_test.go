package gate

import (
	"encoding/json"
	"errors"
	"io"
	"net"
	"strings"
	"testing"
	"testing/synctest"

	"skerry/tests/lab/bounded"
)

func listen(t *testing.T) (string, <-chan Question) {
	path := t.TempDir() + "/s"
	questions, err := Listen(t.Context(), path)
	if err != nil {
		t.Fatal(err)
	}
	return path, questions
}

func ask(path, uid string) <-chan error {
	answer := make(chan error, 1)
	go func() { answer <- Ask(path, uid, json.RawMessage("{\n\"ip\": \"a b\"\n}")) }()
	return answer
}

func TestEachPodWaitsForItsOwnAnswer(t *testing.T) {
	path, questions := listen(t)
	first := ask(path, "first")
	held := bounded.Receive(t, "the first question", questions)
	if held.PodUID != "first" || string(held.Result) != `{"ip":"a b"}` {
		t.Errorf("it asks for %q with %s", held.PodUID, held.Result)
	}
	second := ask(path, "second")
	bounded.Receive(t, "the second question", questions).Answer(nil)
	if err := bounded.Receive(t, "the second answer", second); err != nil || len(first) > 0 {
		t.Fatalf("the second got %v, and the first %d answers", err, len(first))
	}
	held.Answer(errors.New("admitted\nby mistake " + strings.Repeat("x", 100<<10)))
	err := bounded.Receive(t, "the first answer", first)
	if err == nil || !strings.HasPrefix(err.Error(), "admitted by mistake x") {
		t.Errorf("a long refusal of two lines arrived as %.100v", err)
	}
}

func TestAPodIsNotAdmittedByANodeThatIsDownOrStops(t *testing.T) {
	if Ask(t.TempDir()+"/s", "uid", nil) == nil {
		t.Error("admitted with no node")
	}
	path, questions := listen(t)
	answer := ask(path, "uid")
	_ = bounded.Receive(t, "the question", questions).conn.Close()
	if bounded.Receive(t, "the answer", answer) == nil {
		t.Error("admitted with no answer")
	}
}

func TestACallerThatNeverFinishesItsQuestionIsDropped(t *testing.T) {
	for _, sent := range []string{"uid {", strings.Repeat("x", maxLine) + "\n"} {
		synctest.Test(t, func(t *testing.T) {
			caller, conn := net.Pipe()
			go func() { _, _ = caller.Write([]byte(sent)) }() // It may be cut off.
			questions := make(chan Question, 1)
			pass(t.Context(), conn, questions)
			if _, err := io.ReadAll(bounded.Conn(caller)); err != nil || len(questions) > 0 {
				t.Errorf("%d questions were passed on, and the caller read %v", len(questions), err)
			}
		})
	}
}
