package nodeapi

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"

	"skerry/pkg/health"
	"skerry/pkg/socket/unixhttp"
	"skerry/tests/lab/bounded"
)

var (
	query = Query{
		From: netip.MustParseAddr("192.0.2.1"), To: netip.MustParseAddrPort("192.0.2.2:53"),
		Protocol: corev1.ProtocolUDP, In: "eth0",
	}
	live   = LiveQuery{Query: query, Duration: MaxDuration, Count: 2}
	report = Report{Node: "n", Findings: []health.Finding{{Problem: health.New("a", "b"), Evidence: []string{"c"}}}}
	deaf   = Watcher{Watching: func() {}, Passed: func(Passage) {}}
)

// fake answers with what it was asked, or with err.
type fake struct {
	err    error
	follow func(context.Context, LiveQuery, Watcher) error
}

func (f fake) Status(_ context.Context, apiTimeout time.Duration) (Status, error) {
	return Status{Version: apiTimeout.String(), Joined: true}, f.err
}
func (f fake) Findings(context.Context) (Report, error) { return report, f.err }
func (f fake) Trace(_ context.Context, q Query) (Prediction, error) {
	return Prediction{Query: q, Node: "n"}, f.err
}
func (f fake) Redact(_ context.Context, text string) (string, error) { return "<" + text + ">", f.err }

func (f fake) Follow(ctx context.Context, q LiveQuery, watcher Watcher) error {
	if watcher.Watching(); f.follow == nil {
		return f.err
	}
	return f.follow(ctx, q, watcher)
}

func serve(t *testing.T, handler http.Handler) Client {
	t.Chdir(t.TempDir())
	listener, err := net.Listen("unix", "s")
	if err != nil {
		t.Fatal(err)
	}
	server := &http.Server{Handler: handler}
	go func() { _ = server.Serve(listener) }() // The test closes it.
	t.Cleanup(func() { _ = server.Close() })
	return Client{Transport: unixhttp.Transport("s")}
}

func askAll(ctx context.Context, c Client) map[string]error {
	errs := map[string]error{"follow": c.Follow(ctx, live, deaf)}
	_, errs["status"] = c.Status(ctx, time.Minute)
	_, errs["findings"] = c.Findings(ctx)
	_, errs["trace"] = c.Trace(ctx, query)
	_, errs["redact"] = c.Redact(ctx, "text")
	return errs
}

func codeOf(err error) health.Code {
	problem, _ := health.As(err)
	return problem.Code
}

func TestQuestionsAndAnswersCrossTheSocketUnchanged(t *testing.T) {
	c, ctx := serve(t, Handler(fake{})), t.Context()
	if err := c.Check(ctx); err != nil {
		t.Error(err)
	}
	if got, err := c.Status(ctx, 90*time.Second); err != nil || got.Version != "1m30s" || !got.Joined {
		t.Errorf("the status is %+v, %v", got, err)
	}
	if got, err := c.Findings(ctx); err != nil || !reflect.DeepEqual(got, report) {
		t.Errorf("the findings are %+v, %v", got, err)
	}
	if got, err := c.Trace(ctx, query); err != nil || got.Query != query || got.Node != "n" {
		t.Errorf("the prediction is %+v, %v", got, err)
	}
	for _, text := range []string{"", "not UTF-8: \xff\n", strings.Repeat("long", 1<<18)} {
		if got, err := c.Redact(ctx, text); err != nil || got != "<"+text+">" {
			t.Errorf("%.20q came back as %.20q, %v", text, got, err)
		}
	}
}

func TestANodesErrorReachesTheCallerOfEveryQuestion(t *testing.T) {
	for _, sent := range []error{health.New("no-nft", "cause").Fix("remedy"), errors.New("plain")} {
		for question, err := range askAll(t.Context(), serve(t, Handler(fake{err: sent}))) {
			if err == nil || err.Error() != sent.Error() || codeOf(err) != codeOf(sent) {
				t.Errorf("%s gave %#v for %#v", question, err, sent)
			}
		}
	}
}

func TestANodeChecksQueriesItself(t *testing.T) {
	c, mixed := serve(t, Handler(fake{})), query
	mixed.From = netip.MustParseAddr("2001:db8::1")
	if _, err := c.Trace(t.Context(), mixed); codeOf(err) != BadQuery {
		t.Errorf("a trace gave %v", err)
	}
	for _, q := range []LiveQuery{
		{mixed, time.Second, 1}, {query, 0, 1}, {query, time.Hour, 1}, {query, time.Second, 0},
	} {
		if err := c.Follow(t.Context(), q, deaf); codeOf(err) != BadQuery {
			t.Errorf("%+v gave %v", q, err)
		}
	}
}

func TestPassagesArriveAsTheyHappenUntilTheCallerLeaves(t *testing.T) {
	ports, left := make(chan uint16, 1), make(chan LiveQuery, 1)
	c := serve(t, Handler(fake{follow: func(ctx context.Context, q LiveQuery, watcher Watcher) error {
		for {
			select {
			case port := <-ports:
				watcher.Passed(Passage{SourcePort: port})
			case <-ctx.Done():
				left <- q
				return ctx.Err()
			}
		}
	}}))
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	seen, ended := make(chan uint16, 10), make(chan error, 1)
	watcher := Watcher{Watching: func() { seen <- 0 }, Passed: func(p Passage) { seen <- p.SourcePort }}
	go func() { ended <- c.Follow(ctx, live, watcher) }()
	for want := range uint16(3) {
		if want > 0 {
			ports <- want
		}
		if got := bounded.Receive(t, "an event", seen); got != want {
			t.Fatalf("event %d is %d", want, got)
		}
	}
	cancel()
	err, q := bounded.Receive(t, "the client", ended), bounded.Receive(t, "the node", left)
	if err != nil || q != live {
		t.Errorf("the client gave %v, and the node was asked %+v", err, q)
	}
}

func TestANodeThatIsDownOrOldIsToldApart(t *testing.T) {
	for question, err := range askAll(t.Context(), Client{Transport: unixhttp.Transport(t.TempDir() + "/s")}) {
		if !errors.Is(err, ErrDown) {
			t.Errorf("with no socket, %s gave %v", question, err)
		}
	}
	released := http.NewServeMux()
	released.Handle("GET /node", Handler(fake{}))
	released.Handle("POST /redact", Handler(fake{}))
	c := serve(t, released)
	errs := askAll(t.Context(), c)
	errs["check"] = c.Check(t.Context())
	for question, err := range errs {
		want := map[bool]error{true: ErrTooOld}[question != "status" && question != "redact"]
		if !errors.Is(err, want) {
			t.Errorf("of an old node, %s gave %v", question, err)
		}
	}
}

type stuck struct{}

func (stuck) RoundTrip(r *http.Request) (*http.Response, error) {
	select {
	case <-r.Context().Done():
	case <-time.After(24 * time.Hour):
	}
	return nil, context.DeadlineExceeded
}

func TestNoQuestionWaitsForeverOnAStuckNode(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		for question, err := range askAll(t.Context(), Client{Transport: stuck{}}) {
			if codeOf(err) != "not-answering" {
				t.Errorf("%s gave %v", question, err)
			}
		}
		if took := time.Since(began); took < live.Duration || took > time.Hour {
			t.Errorf("they took %v", took)
		}
	})
}

func TestAQueryNamesTwoMachinesOfOneFamily(t *testing.T) {
	if got, err := ParseQuery("::ffff:192.0.2.1", "[::ffff:192.0.2.2]:53", "eth0", true); err != nil || got != query {
		t.Errorf("got %+v, %v", got, err)
	}
	for _, c := range [][2]string{
		{"host", "192.0.2.2:80"}, {"0.0.0.0", "192.0.2.2:80"}, {"fe80::1%eth0", "[fe80::2]:80"},
		{"192.0.2.1", "192.0.2.2"},
		{"192.0.2.1", "192.0.2.2:0"}, {"192.0.2.1", "224.0.0.1:80"}, {"192.0.2.1", "[2001:db8::1]:80"},
	} {
		if _, err := ParseQuery(c[0], c[1], "", false); codeOf(err) != BadQuery {
			t.Errorf("%v gave %v", c, err)
		}
	}
}
