package soak

import (
	"encoding/json"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency/internal/test/faultproxy"
	"github.com/idempotency/idempotency/internal/test/testenv"
)

// A fleet is the three servers, and the faults that are done to them.
type fleet struct {
	servers   [3]server
	redisAddr string

	kills, freezes, outages   int
	lostReplies, lostRequests atomic.Int64
}

type server struct {
	process *testenv.Process
	addr    atomic.Pointer[string] // nil while it is down
	proxy   *faultproxy.Proxy      // its way to Redis
	cutOff  atomic.Bool
	tempDir string
}

func startFleet(t *testing.T, redisAddr string, seed uint64) *fleet {
	f := &fleet{redisAddr: redisAddr}
	for i := range f.servers {
		s := &f.servers[i]
		s.proxy, s.tempDir = faultproxy.New(t, redisAddr), t.TempDir()
		s.proxy.Set(f.lossy(s, rand.New(rand.NewPCG(^seed, uint64(i)))))
		f.start(t, s)
	}
	return f
}

func (f *fleet) start(t *testing.T, s *server) {
	s.process = testenv.StartChild(t, "server", s.proxy.Addr(), f.redisAddr, s.tempDir)
	addr := s.process.Line(t)
	s.addr.Store(&addr)
}

func (f *fleet) lossy(s *server, random *rand.Rand) faultproxy.Rule {
	var mu sync.Mutex
	return func([]byte) faultproxy.Fault {
		mu.Lock()
		n := random.IntN(5000)
		mu.Unlock()
		switch {
		case s.cutOff.Load(), n < 25:
			f.lostRequests.Add(1)
			return faultproxy.DropRequest
		case n < 75:
			f.lostReplies.Add(1)
			return faultproxy.DropReply
		case n == 75:
			f.lostReplies.Add(1)
			return faultproxy.MuteReply
		}
		return faultproxy.Pass
	}
}

// strike does the nth large fault. The first server is never killed, so that a leak in it can add up.
func (f *fleet) strike(t *testing.T, n int, random *rand.Rand) {
	victim, mortal := &f.servers[random.IntN(3)], &f.servers[1+random.IntN(2)]
	switch n % 5 {
	case 1:
		f.freezes++
		victim.process.Freeze(t)
		time.Sleep(lease + lease/2)
		victim.process.Thaw(t)
	case 3: // and it may die with saves outstanding
		f.outages++
		victim.cutOff.Store(true)
		time.Sleep(time.Duration(random.Int64N(int64(2 * lease))))
		if victim == mortal {
			f.kill(t, victim)
		}
		victim.cutOff.Store(false)
	default:
		f.kill(t, mortal)
	}
}

func (f *fleet) kill(t *testing.T, s *server) {
	f.kills++
	s.addr.Store(nil)
	s.process.Kill()
	// A kill can come between making a file and unlinking it, which is before the first write.
	for _, path := range s.tempFiles(t) {
		if info, err := os.Stat(path); err == nil && info.Size() == 0 {
			require.NoError(t, os.Remove(path))
		}
	}
	f.start(t, s)
}

func (s *server) tempFiles(t *testing.T) []string {
	paths, err := filepath.Glob(filepath.Join(s.tempDir, "*"))
	require.NoError(t, err)
	return paths
}

func (f *fleet) stop(t *testing.T) (all []leftovers) {
	for i := range f.servers {
		s := &f.servers[i]
		s.proxy.Set(nil)
		s.process.Stop(os.Interrupt)
		var left leftovers
		require.NoError(t, json.Unmarshal([]byte(s.process.Line(t)), &left))
		left.Files = append(left.Files, s.tempFiles(t)...)
		all = append(all, left)
	}
	return all
}
