package fingerprint

import (
	"context"
	"slices"
	"sync"
)

// placesPerLane is how many bodies of like size are parsed at once.
const placesPerLane = 2

// laneSizes are the largest bodies of each lane.
var laneSizes = [...]int64{2 << 20, 4 << 20, maxParsed}

// A Queue bounds memory: it admits a few of the bodies that wait in files to be read in and parsed.
// Bodies of like size share a lane, first come first served, so that
// a small one never waits for a large one, nor a large one for small ones. The zero value is ready.
type Queue struct {
	lanes sync.Map // by their index in laneSizes
}

func (q *Queue) laneFor(size int64) lane {
	i, _ := slices.BinarySearch(laneSizes[:], size)
	l, _ := q.lanes.LoadOrStore(i, make(lane, placesPerLane))
	return l.(lane)
}

// A lane holds one value for each place that is taken.
type lane chan struct{}

// enter waits for a place. A free one is taken even if ctx has ended, as by a body in memory, which needs none.
func (l lane) enter(ctx context.Context) error {
	select {
	case l <- struct{}{}:
		return nil
	default:
	}
	select {
	case l <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (l lane) leave() { <-l }
