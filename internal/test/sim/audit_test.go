package sim

import (
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/idempotency/idempotency/admin"
)

// audit waits until nothing more will happen, records how each operation has ended, and returns the unfinished ones.
func (w *world) audit() (unfinished map[*work]bool) {
	time.Sleep((stormLeases+4)*w.lease - w.now()) // for the last freeze and the last late call
	a, ends := w.newAdmin(w.store), make([]event, len(w.works))
	for waiting := true; waiting && w.now() < w.patience()+10*w.lease; time.Sleep(w.lease + 1) {
		waiting = false
		for i, k := range w.works {
			if ends[i].what != succeeded && ends[i].what != refused {
				var isOver bool
				ends[i], isOver = w.endOf(a, k)
				waiting = waiting || !isOver
			}
		}
	}
	time.Sleep(deliveryLeases * w.lease)
	unfinished = map[*work]bool{}
	for i, k := range w.works {
		if k.awaited() != nil && ends[i].what == refused { // a late signal may have come since
			ends[i], _ = w.endOf(a, k)
		}
		if hasEnded := ends[i].what == succeeded || ends[i].what == refused && k.awaited() == nil; !w.mustEnd && !hasEnded {
			continue
		}
		if w.idOf(k) != "" { // or else no run has told us its ID
			w.record(ends[i])
			unfinished[k] = ends[i].what != succeeded && ends[i].what != refused
		}
	}
	return unfinished
}

func (w *world) idOf(k *work) string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.ids[k]
}

func (w *world) endOf(a *admin.Admin, k *work) (end event, isOver bool) {
	end, id := event{kind: ended, actor: "audit", work: k, what: absent}, w.idOf(k)
	if id == "" {
		return end, true
	}
	op, err := a.Inspect(w.over, id)
	switch {
	case errors.Is(err, admin.ErrNotFound):
		return end, true
	case err != nil:
		end.what = err.Error()
		return end, false
	case op.State == admin.StateCompleted:
		if end.what = succeeded; op.Status >= http.StatusBadRequest {
			end.what = refused
		}
		if op.InDoubt {
			end.key = listed
		}
		if slices.ContainsFunc(op.Steps, func(s admin.Step) bool { return !s.Deadline.IsZero() && s.State == admin.StepDone }) {
			end.step = k.awaited()
		}
		return end, true
	case op.InDoubt:
		end.what = listed
	default:
		end.what = unlisted
	}
	return end, k.isRequest && op.State != admin.StateRunning
}
