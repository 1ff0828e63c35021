package sim

import (
	"flag"
	"fmt"
	"maps"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/internal/test/testenv"
)

var (
	onlySeed   = flag.Uint64("seed", 0, "run only the world with this seed")
	firstSeed  = flag.Uint64("from", 1, "the first seed")
	operations = flag.Int("operations", 0, "how many operations to run, instead of a few seconds' worth")
	reports    = flag.Int("reports", 1, "how many breaches of each promise to print")
	wholeStory = flag.Bool("whole", false, "print all of a breach's history")
)

func TestMain(m *testing.M) {
	debug.SetGCPercent(800) // the heap is small, and would be collected all the time
	testenv.Main(m, nil)
}

// simulate plays one world on the simulated clock, with the library's default times.
func simulate(t *testing.T, seed uint64) (w *world) {
	synctest.Test(t, func(*testing.T) {
		w = newWorld(seed, stage{store: idempotency.NewMemoryStore(), lease: 30 * time.Second, simulated: true, mustEnd: true, clients: usualClients})
		w.play()
		time.Sleep(time.Hour) // a goroutine that outlasts this has leaked, and synctest fails the test
	})
	return w
}

// A tally counts what the worlds have met, which shows that they prove something.
type tally struct {
	mu                 sync.Mutex
	worlds, operations int
	met                map[sort]int
}

type sort struct {
	kind kind
	what string
}

// breaking counts the breaches of one promise, and reports whether this one is among the first few.
func (y *tally) breaking(promise string) bool {
	y.mu.Lock()
	defer y.mu.Unlock()
	y.met[sort{"breach of", promise}]++
	return y.met[sort{"breach of", promise}] <= *reports
}

// add checks a world, and returns the operations so far.
func (y *tally) add(t *testing.T, w *world) (operations int) {
	w.mu.Lock() // on a real store, a dead process may still get a reply
	defer w.mu.Unlock()
	events := byWork(w.works, w.history)
	for i, k := range w.works {
		b := w.check(events[i])
		if b == nil || !y.breaking(b.promise) {
			continue
		}
		t.Errorf("seed %d breaks the promise that %s\n%v\n%s", w.seed, b.promise, k, story(events[i], w.history, b.event.at))
		for _, s := range k.steps {
			if s.calls != nil {
				t.Logf("%v\n%s", s.calls, story(events[s.calls.number], w.history, b.event.at))
			}
		}
	}
	met := map[sort]int{}
	for i := range w.history {
		e := &w.history[i]
		s := sort{e.kind, e.what}
		switch {
		case e.kind == struck:
			s.what, _, _ = strings.Cut(e.what, " ")
		case e.kind == answered && e.key == unsaved:
			s.what = unsaved
		case e.kind == tookEffect && isUndo(e):
			s.what = "undo"
		case e.kind == surprised:
			s.what, _, _ = strings.Cut(e.what, "\n")
		}
		met[s]++
	}
	y.mu.Lock()
	defer y.mu.Unlock()
	for s, n := range met {
		y.met[s] += n
	}
	y.worlds, y.operations = y.worlds+1, y.operations+len(w.works)
	return y.operations
}

func (y *tally) String() string {
	lines := []string{fmt.Sprintf("%d operations in %d worlds", y.operations, y.worlds)}
	for _, s := range slices.SortedFunc(maps.Keys(y.met), func(a, b sort) int { return strings.Compare(fmt.Sprint(a), fmt.Sprint(b)) }) {
		lines = append(lines, fmt.Sprintf("%12d  %s %s", y.met[s], s.kind, s.what))
	}
	return strings.Join(lines, "\n")
}

// playMany plays worlds side by side, until they have had enough operations.
func playMany(t *testing.T, sideBySide, enough int, play func(t *testing.T, seed uint64) *world) *tally {
	y := &tally{met: map[sort]int{}}
	if *onlySeed != 0 {
		y.add(t, play(t, *onlySeed))
		return y
	}
	var played atomic.Uint64
	var players sync.WaitGroup
	for range sideBySide {
		players.Go(func() {
			for done := 0; done < enough; {
				done = y.add(t, play(t, *firstSeed+played.Add(1)-1))
			}
		})
	}
	players.Wait()
	t.Log(y)
	return y
}

func TestSimulate(t *testing.T) {
	fixRandomness(t)
	enough := 3000
	if testing.Short() {
		enough = 300
	}
	y := playMany(t, runtime.GOMAXPROCS(0), max(enough, *operations), simulate)
	if testing.Short() || *onlySeed != 0 || t.Failed() {
		return
	}
	needed := []sort{
		{struck, "outage"}, {struck, "deploy"}, {started, recovered}, {withdrew, ""}, {missed, ""}, {tookEffect, late},
		{answered, refusal}, {answered, unsaved}, {judged, confirmed}, {judged, cleared},
		{judged, failed}, {judged, replaced}, {signalled, ""}, {tookEffect, "undo"}, {ended, listed},
	}
	for _, method := range []string{"Acquire", "Renew", "Complete", "Abandon", "Annotate", "Inspect"} {
		for _, fate := range []string{"crash before", "crash after", "freeze before", "freeze after", "lost", "arrives late", "reply lost", "reply late"} {
			needed = append(needed, sort{calledFor, method + ": " + fate})
		}
	}
	isMet := func(s sort) bool { return y.met[s] > 0 }
	if needed = slices.DeleteFunc(needed, isMet); len(needed) > 0 { // the rarest can be missing by chance
		y = playMany(t, runtime.GOMAXPROCS(0), 5*enough, simulate)
	}
	assert.Empty(t, slices.DeleteFunc(needed, isMet), "the worlds prove too little without these")
}

// The checker sees nothing but the history, so a seed that gives the same history fails in the same way.
func TestASeedGivesTheSameHistoryAgain(t *testing.T) {
	fixRandomness(t)
	lines := func(w *world) (all []string) {
		for _, e := range w.history {
			all = append(all, e.String())
		}
		slices.Sort(all) // what happens in one instant has no order
		return all
	}
	for seed := *firstSeed; seed < *firstSeed+uint64(max(8, *operations/usualClients)); seed++ {
		first, second := lines(simulate(t, seed)), lines(simulate(t, seed))
		for i := range min(len(first), len(second)) {
			require.Equal(t, first[i], second[i], "seed %d, after\n%s", seed, strings.Join(first[max(i-12, 0):i], "\n"))
		}
		require.Len(t, second, len(first), "seed %d", seed)
	}
}
