package races

import (
	"context"
	"fmt"
	"sync"
	"time"

	"podcreds.io/podcreds/test/stack"
)

const ordinaryAccount = "ordinary"

// Storm is what became of the ordinary pods.
type Storm struct {
	// Took has the time of each creation.
	Took []time.Duration
	// Warned counts the pods whose look-up got no answer.
	Warned int
}

// Storm creates pods with no association for a time. They are bare, so that none shares another's answer.
func (f *Field) Storm(ctx context.Context, perSecond int, span time.Duration) (storm Storm, err error) {
	var mu sync.Mutex
	gap := time.Second / time.Duration(perSecond)
	err = evenly(ctx, int(span/gap), gap, func(i int) error {
		began := time.Now()
		pod, warnings, err := f.Admit(ctx, stack.NewPod(f.Namespace(i), f.Name(ordinaryAccount), ordinaryAccount))
		if err != nil {
			return err
		}
		if IsWired(pod) {
			return fmt.Errorf("the ordinary pod %s was wired", pod.Name)
		}
		mu.Lock()
		defer mu.Unlock()
		if storm.Took = append(storm.Took, time.Since(began)); len(warnings) > 0 {
			storm.Warned++
		}
		return nil
	})
	return storm, err
}
