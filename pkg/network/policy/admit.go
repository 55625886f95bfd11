package policy

import (
	"context"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/types"

	"skerry/pkg/network/policy/gate"
)

// waiting returns the pods at the gate, which the runtime has not named in any lease yet.
func (e *enforcer) waiting() []sandbox {
	var sandboxes []sandbox
	for _, question := range e.asked {
		sandboxes = append(sandboxes, sandbox{uid: types.UID(question.PodUID)})
	}
	return sandboxes
}

// answer lets a pod start if it cannot be open by mistake: either the table closes every address that
// it does not know, or a reading that is newer than the pod has found no policy.
func (e *enforcer) answer(writeErr error) {
	for i, pod := range e.waiting() {
		var rejection error
		switch {
		case e.enforcing && e.table.Intact():
		case writeErr != nil:
			rejection = fmt.Errorf("this node cannot write its rules: %w", writeErr)
		case !e.known.vetted(pod.uid) && !pod.static():
			rejection = errors.New("this node cannot read the policies from a server; `skerry doctor` on the node says why")
		}
		e.asked[i].Answer(rejection)
	}
	e.asked = nil
}

// admitAll answers while policies are turned off.
func admitAll(ctx context.Context, questions <-chan gate.Question) {
	for {
		select {
		case question := <-questions:
			question.Answer(nil)
		case <-ctx.Done():
			return
		}
	}
}
