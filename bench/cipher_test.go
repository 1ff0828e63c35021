package bench

import (
	"crypto/rand"
	"testing"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/keyring"
)

// BenchmarkCipher sends one request at a time, with a keyring and without.
func BenchmarkCipher(b *testing.B) {
	for _, c := range []struct {
		name  string
		store func(*testing.B) idempotency.Store
	}{{"memory", memoryStore}, {"redis", redisStore}} {
		for _, kind := range []string{"first", "replay"} {
			b.Run(c.name+"/"+kind, func(b *testing.B) {
				alone := func(cipher idempotency.Cipher) crowd {
					return crowd{ours(b, middleware(b, idempotency.Config{Store: c.store(b), Cipher: cipher}), order(200))}
				}
				with, without := race([2]crowd{alone(orPanic(keyring.New([]byte(rand.Text() + "-bench")))), alone(nil)}, kind == "replay")
				report(b, with, "with-ns")
				report(b, without, "without-ns")
				report(b, with/without, "ratio")
			})
		}
	}
}
