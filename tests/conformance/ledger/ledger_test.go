package ledger

import (
	"os"
	"path/filepath"
	"testing"
)

func TestAResumedRunKnowsTheLatestOutcomes(t *testing.T) {
	path := filepath.Join(t.TempDir(), "ledger")
	interrupted := `{"name":"a","state":"failed"}
{"name":"b","state":"timedout"}
{"name":"c","state":"skipped","reason":"no cloud"}
{"name":"d","state":"pas`
	if err := os.WriteFile(path, []byte(interrupted), 0o600); err != nil {
		t.Fatal(err)
	}
	first, err := Open(path)
	if err == nil {
		err = first.Record(Outcome{Name: "a", State: Passed})
	}
	if err != nil {
		t.Fatal(err)
	}
	second, err := Open(path)
	if err != nil {
		t.Fatal(err)
	}
	want := "1 passed (1 after an earlier failure), 1 failed, 1 skipped by upstream, 1 not run"
	if got := second.Summarise([]string{"a", "b", "c", "d"}).Counts(); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestATestThatGinkgoPassedOverHasNotRun(t *testing.T) {
	specs, err := ParseReport([]byte(`[{"SpecReports": [
		{"LeafNodeType": "SynchronizedBeforeSuite", "State": "failed"},
		{"LeafNodeType": "It", "ContainerHierarchyTexts": ["[sig-x]", "", "Pods"], "LeafNodeText": "run", "State": "skipped"},
		{"LeafNodeType": "It", "LeafNodeText": "cloud", "State": "skipped", "Failure": {"Message": "no provider"}}]}]`))
	if err != nil || len(specs) != 2 {
		t.Fatalf("got %v, %v", specs, err)
	}
	if specs[0].Name != "[sig-x] Pods run" || specs[0].Ran() || !specs[1].Ran() {
		t.Errorf("got %+v", specs)
	}
}
