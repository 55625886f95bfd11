package tunnel

import (
	"bytes"
	"testing"

	"skerry/tests/mutate"
)

func FuzzAFrame(f *testing.F) {
	var whole bytes.Buffer
	if err := send(&whole, Destination{Name: "node", Port: 10250}); err != nil {
		f.Fatal(err)
	}
	mutate.Add(f,
		whole.Bytes(),
		whole.Bytes()[:5],
		[]byte("\xff\xff{\"addr\": \"::1%x\"}"),
	)
	f.Fuzz(func(t *testing.T, frame []byte) {
		asked, err := receive[Destination](bytes.NewReader(frame))
		if to, refusal := (Offer{Mode: "cluster", Site: Site{Name: "other"}}).admit(asked); err == nil && refusal == nil && asked.Name != "other" {
			t.Errorf("%v leads to %s on a node with no address", asked, to)
		}
	})
}
