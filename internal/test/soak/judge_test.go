package soak

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
)

// A tally is what the ledger shows, over all rounds.
type tally struct {
	flows, neverBack, resumed, repeats, declined, listed, shown int
	operations, panics, recovered, unknown                      int

	// The documented limits allow these.
	superseded, overtaken, lateEffects, verdictsAgain int

	withdrawn map[string]string // in this round; see withdrawnKey

	// These are breaches.
	silentReruns, rejectedReruns, stolen, twoResponses, wrong    int
	twoEffects, finishedReran, twoStepResults, twoVerdicts, lost int
}

func (v *tally) breaches() int {
	return v.silentReruns + v.rejectedReruns + v.stolen + v.twoResponses + v.wrong +
		v.twoEffects + v.finishedReran + v.twoStepResults + v.twoVerdicts + v.lost
}

// judge compares what the clients saw with the ledger.
func (v *tally) judge(t *testing.T, l ledger, ops []*operation) {
	unsaved, err := l.SMembersMap(t.Context(), unsavedKey).Result()
	require.NoError(t, err)
	v.withdrawn, err = l.HGetAll(t.Context(), withdrawnKey).Result()
	require.NoError(t, err)
	for batch := range slices.Chunk(ops, 1000) {
		lists, err := l.Pipelined(t.Context(), func(pipe redis.Pipeliner) error {
			for _, op := range batch {
				pipe.LRange(t.Context(), ledgerKey(op.key), 0, -1)
			}
			return nil
		})
		require.NoError(t, err)
		for i, op := range batch {
			before, texts := v.breaches(), lists[i].(*redis.StringSliceCmd).Val()
			require.NoError(t, v.add(op, texts, unsaved))
			if v.breaches() > before && v.shown < 5 {
				v.shown++
				t.Logf("%s on %s: %+v\nresponses %+v\nproblems %q %s\n%s", op.key, op.route, op.flow, op.responses, op.problems, op.lost, strings.Join(texts, "\n"))
			}
		}
	}
}

func (v *tally) add(op *operation, texts []string, unsaved map[string]struct{}) error {
	v.operations++
	v.addResponses(op, unsaved)
	v.lost += count(op.lost != "")
	v.listed += count(op.listed)
	if op.flow != nil {
		lines, err := decode[line](texts)
		v.addFlow(op, lines)
		return err
	}
	runs, err := decode[run](texts)
	v.addRuns(op, runs)
	v.unknown += count(op.unknown)
	v.wrong += count(len(op.problems) > 0 || slices.ContainsFunc(op.responses, func(r response) bool {
		return !slices.ContainsFunc(runs, func(ran run) bool { return ran.ID == r.run }) ||
			!strings.HasPrefix(r.body, op.key+":") || !strings.HasSuffix(r.body, fmt.Sprintf(" %d bytes", op.size))
	}))
	return err
}

func count(happened bool) int {
	if happened {
		return 1
	}
	return 0
}

func (v *tally) addRuns(op *operation, runs []run) {
	if op.panics && len(runs) > 0 {
		v.panics++
	}
	if op.route == reject {
		v.rejectedReruns += max(len(runs)-1, 0)
	}
	for i, r := range runs {
		if afterPanic := op.panics && i == 1; r.Recovered && i > 0 && !afterPanic && r.withinLeaseOf(runs[i-1]) && runs[i-1].withinLeaseOf(r) {
			v.stolen++
		}
		switch {
		case r.Recovered:
			v.recovered++
		case slices.ContainsFunc(runs[:i], func(earlier run) bool { return !r.overtakenBy(earlier) }):
			v.silentReruns++
		case i > 0:
			v.overtaken++
		}
	}
}

// addResponses wants the same charges in all of a key's responses. They must also come from
// one run, but for a first response that its server reported as not stored.
func (v *tally) addResponses(op *operation, unsaved map[string]struct{}) {
	bodies, stored, all := map[string]bool{}, map[string]bool{}, map[string]bool{}
	for _, r := range op.responses {
		bodies[r.body], all[r.run] = true, true
		if _, excused := unsaved[r.run]; r.replayed || !excused {
			stored[r.run] = true
		}
	}
	if len(bodies) > 1 || len(stored) > 1 {
		v.twoResponses++
	} else if len(all) > 1 {
		v.superseded++
	}
}

func (v *tally) addFlow(op *operation, lines []line) {
	f := op.flow
	v.flows++
	v.neverBack += count(op.neverBack)
	v.declined += count(f.declines())
	v.resumed += count(op.neverBack && f.Shape == inFunction && slices.ContainsFunc(lines, func(e line) bool { return e.What == reran }))
	for _, s := range f.Steps {
		v.addStep(f, s, lines)
	}
	v.addVerdicts(f, lines)
	v.wrong += count(len(op.problems) > 0 || slices.ContainsFunc(op.responses, func(r response) bool { return !isTrue(r.receipt, f, lines) }))
}

// isTrue reports whether the flow has had each effect that a response names. A refusal has no receipt.
func isTrue(r *receipt, f *flow, lines []line) bool {
	if r == nil || f.declines() {
		return r == nil && f.declines()
	}
	return r.Key == f.Key && slices.EqualFunc(f.Steps, r.Effects, func(s step, id string) bool {
		return slices.ContainsFunc(lines, func(e line) bool { return e.What == tookEffect && e.Step == s.Name && e.Value == id })
	})
}

func (v *tally) addStep(f *flow, s step, lines []line) {
	var effects, ends []line
	late := 0
	for i, e := range lines {
		switch {
		case e.Step != s.Name:
		case e.What == finished:
			ends = append(ends, e)
		case e.What == tookEffect:
			effects, late = append(effects, e), late+count(isLate(lines, i))
		}
	}
	for _, end := range ends {
		v.twoStepResults += count(end.Value != ends[0].Value)
	}
	for _, e := range lines {
		attempt := e.Step == s.Name && (e.What == tookEffect || e.What == declined)
		v.finishedReran += count(attempt && slices.ContainsFunc(ends, func(end line) bool { return e.Since.After(end.At) }))
	}
	if len(effects) < 2 {
		return
	}
	if !f.mayRepeat(s) {
		v.lateEffects += min(late, len(effects)-1)
		v.twoEffects += max(len(effects)-1-late, 0)
		return
	}
	for i, e := range effects[1:] {
		switch {
		case e.StepKey != effects[0].StepKey: // so the provider has acted again
			v.twoEffects++
		case e.Recovered:
			v.repeats++
		case slices.ContainsFunc(effects[:i+1], func(earlier line) bool { return !earlier.Recovered || !e.Since.Before(earlier.At) }):
			v.silentReruns++
		default:
			v.overtaken++
		}
	}
}

// addVerdicts wants one winner for each doubt, and under AbandonedReject a verdict for each rerun.
func (v *tally) addVerdicts(f *flow, lines []line) {
	won, unexplained := map[line]int{}, map[string]int{}
	for _, e := range lines {
		if e.What == verdictWon {
			doubt := line{Operation: e.Operation, Step: e.Step, Runs: e.Runs}
			withdrawn, _ := strconv.Atoi(v.withdrawn[e.Operation])
			v.twoVerdicts += count(won[doubt] > withdrawn)
			v.verdictsAgain += count(0 < won[doubt] && won[doubt] <= withdrawn)
			won[doubt]++
		}
		unexplained[e.Operation] += count(e.What == reran) - count(e.What == verdictWon)
	}
	for _, n := range unexplained {
		v.rejectedReruns += count(f.Strict && n > 0)
	}
}
