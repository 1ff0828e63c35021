//go:build unix

package bench

import (
	"syscall"
	"testing"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/internal/test/testredis"
)

// BenchmarkRedisCPU shows where a first request's time goes, among 64 goroutines: in this process, or in the server.
func BenchmarkRedisCPU(b *testing.B) {
	addr := testredis.Start(b).Addr()
	server, names := testredis.Client(b, addr), []string{"Fiber", "Client", "AutoPipeliner"}
	crowds := []crowd{
		theirCrowd(b, 64, addr),
		ourCrowd(b, 64, idempotency.NewRedisStore(tracedRedis(b, addr))),
		ourCrowd(b, 64, pipelined(tracedRedis(b, addr))),
	}
	ownTime := func() float64 {
		var used syscall.Rusage
		must(b, syscall.Getrusage(syscall.RUSAGE_SELF, &used))
		return float64(used.Utime.Nano() + used.Stime.Nano())
	}
	var elapsed, inGo, inRedis [3][]float64
	for range sized(21) {
		for i, c := range crowds {
			const requests = 30 * 64
			keys := newKeys(requests)
			redisBefore, goBefore := serverTime(b, server), ownTime()
			elapsed[i] = append(elapsed[i], c.send(keys, false))
			inGo[i] = append(inGo[i], (ownTime()-goBefore)/requests)
			inRedis[i] = append(inRedis[i], (serverTime(b, server)-redisBefore)*1e9/requests)
		}
	}
	for i, name := range names {
		b.Run(name, func(b *testing.B) {
			report(b, quantile(elapsed[i], 0.5), "elapsed-ns")
			report(b, quantile(inGo[i], 0.5), "go-cpu-ns")
			report(b, quantile(inRedis[i], 0.5), "redis-cpu-ns")
		})
	}
}
