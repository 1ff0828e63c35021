package expiring

import (
	"flag"
	"hash/maphash"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"pgregory.net/rapid"
)

type blob []byte

func (b blob) Size() int64  { return int64(len(b)) }
func (b blob) Marked() bool { return len(b)%2 == 1 }

func put(t *Table[blob], key string, size int, ttl time.Duration) {
	slot := t.Lock(key)
	defer slot.Unlock()
	slot.Put(make(blob, size), ttl)
}

func get(t *Table[blob], key string) (blob, bool) {
	slot := t.Lock(key)
	defer slot.Unlock()
	return slot.Get()
}

func heapInUse() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestAgainstAMap(t *testing.T) {
	type held struct {
		size    int
		expires time.Time
	}
	if seed := flag.Lookup("rapid.seed").Value; seed.String() == "0" {
		require.NoError(t, seed.Set("1"))
	}
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			table, model := New[blob](), map[string]held{}
			keys := rapid.SampledFrom(append(neighbours(table, 24), "", "elsewhere"))
			durations := rapid.Map(rapid.IntRange(1, 5000), func(ms int) time.Duration { return time.Duration(ms) * time.Millisecond })
			// sizeAt is what the entries cost that had not expired by then.
			sizeAt := func(then time.Time) (size int64) {
				for key, h := range model {
					if h.expires.After(then) {
						size += int64(len(key) + h.size)
					}
				}
				return size
			}
			set := func(t *rapid.T) {
				key, size, ttl := keys.Draw(t, "key"), rapid.IntRange(0, 100).Draw(t, "size"), durations.Draw(t, "ttl")
				put(table, key, size, ttl)
				model[key] = held{size, time.Now().Add(ttl)}
			}
			t.Repeat(map[string]func(*rapid.T){
				"put":       set,
				"put again": set,
				"delete": func(t *rapid.T) {
					key := keys.Draw(t, "key")
					slot := table.Lock(key)
					slot.Delete()
					slot.Unlock()
					delete(model, key)
				},
				"get": func(t *rapid.T) {
					key := keys.Draw(t, "key")
					value, found := get(table, key)
					require.Equal(t, model[key].expires.After(time.Now()), found)
					require.True(t, !found || len(value) == model[key].size)
				},
				"wait": func(t *rapid.T) { time.Sleep(durations.Draw(t, "pause") / 4) },
				"make room": func(t *rapid.T) {
					live := sizeAt(time.Now())
					require.True(t, table.MakeRoom(live))
					require.False(t, table.MakeRoom(live-1), "it must not evict")
				},
				"": func(t *rapid.T) {
					require.GreaterOrEqual(t, table.Size(), sizeAt(time.Now()))
					require.LessOrEqual(t, table.Size(), sizeAt(time.Now().Add(-sweepPause-1)), "a sweep is overdue")
					marked := slices.Collect(table.Marked())
					for key, h := range model {
						if h.expires.After(time.Now()) {
							require.Equal(t, h.size%2 == 1, slices.Contains(marked, key), "whether %q is marked", key)
						}
					}
					for _, key := range marked {
						require.True(t, model[key].expires.After(time.Now().Add(-sweepPause-1)), "%q is gone, but marked", key)
					}
				},
			})
		})
	})
}

// neighbours returns keys of one shard, so that they share a queue.
func neighbours(table *Table[blob], n int) (keys []string) {
	for i := 0; len(keys) < n; i++ {
		if key := strconv.Itoa(i); maphash.String(table.seed, key)%shardCount == 0 {
			keys = append(keys, key)
		}
	}
	return keys
}

func TestAnEntryLastsExactlyItsTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table := New[blob]()
		put(table, "k", 1, time.Hour)
		time.Sleep(time.Hour - 1)
		_, found := get(table, "k")
		require.True(t, found)
		time.Sleep(time.Nanosecond)
		_, found = get(table, "k")
		require.False(t, found)
	})
}

func TestExpiryGivesMemoryBackUnasked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const entries = 30_000
		table := New[blob]()
		put(table, "survivor", 1, 24*time.Hour) // the timer is set for this one first
		before := heapInUse()
		for i := range entries {
			put(table, strconv.Itoa(i), 100, time.Minute+time.Duration(i)*time.Millisecond)
		}
		full := heapInUse() - before
		require.Greater(t, full, int64(entries*100))

		time.Sleep(2 * time.Minute)
		require.EqualValues(t, len("survivor")+1, table.Size())
		require.Less(t, heapInUse()-before, full/20, "the maps and queues must shrink too")
		runtime.KeepAlive(table)
	})
}

// A watched value counts how often it is asked for its mark.
type watched struct {
	marked bool
	asked  *int
}

func (watched) Size() int64    { return 0 }
func (w watched) Marked() bool { *w.asked++; return w.marked }

func TestMarkedDoesNotLookAtTheRest(t *testing.T) {
	table, asked := New[watched](), 0
	for i := range 1000 {
		slot := table.Lock(strconv.Itoa(i))
		slot.Put(watched{i == 7, &asked}, time.Hour)
		slot.Unlock()
	}
	asked = 0
	require.Equal(t, []string{"7"}, slices.Collect(table.Marked()))
	require.Zero(t, asked)
}

func TestMakeRoomGoesPastOneBatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table := New[blob]()
		for _, key := range neighbours(table, 3*sweepBatch) {
			put(table, key, 10, time.Millisecond)
		}
		require.False(t, table.MakeRoom(0))
		time.Sleep(time.Millisecond)
		require.Positive(t, table.Size(), "the timer has not swept yet")
		require.True(t, table.MakeRoom(0))
	})
}

func TestADroppedTableLeavesNothingBehind(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	table := New[blob]()
	put(table, "k", 1, time.Hour)
	dropped := weak.Make(table)
	require.Eventually(t, func() bool { runtime.GC(); return dropped.Value() == nil }, time.Minute, time.Millisecond)
}

func TestSweepsKeepUpWithConcurrentWriters(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table := New[blob]()
		var writers sync.WaitGroup
		for writer := range 4 {
			writers.Go(func() {
				for i := range 2000 {
					put(table, strconv.Itoa(i%500), writer, time.Duration(1+i%7)*50*time.Millisecond)
					time.Sleep(time.Millisecond)
				}
			})
		}
		writers.Wait()
		time.Sleep(2 * sweepPause)
		require.Zero(t, table.Size())
	})
}
