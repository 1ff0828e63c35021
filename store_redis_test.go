package idempotency_test

import (
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/internal/test/faultproxy"
	"github.com/idempotency/idempotency/internal/test/testenv"
	"github.com/idempotency/idempotency/internal/test/testmodel"
	"github.com/idempotency/idempotency/internal/test/testredis"
	"github.com/idempotency/idempotency/storetest"
)

const redisPrefix = "idempotency:"

// A redisShop is a server that charges once for each run, and says which run it was.
type redisShop struct {
	mw     *idempotency.Middleware
	server *httptest.Server
	during func(key string) // is called in each run; set it before the first request

	mu   sync.Mutex
	runs map[string]int
}

type redisReply struct {
	status     int
	body, code string
	replayed   bool
}

func redisServe(t *testing.T, rdb redis.UniversalClient, opts ...idempotency.RedisOption) *redisShop {
	t.Helper()
	mw, err := idempotency.New(idempotency.Config{
		Store: idempotency.NewRedisStore(rdb, opts...), Scope: idempotency.ScopeGlobal, OnAbandoned: idempotency.AbandonedRerun,
		LockTTL: time.Hour, StoreTimeout: time.Minute, Logger: slog.New(slog.DiscardHandler),
	})
	require.NoError(t, err)
	s := &redisShop{mw: mw, runs: map[string]int{}, during: func(string) {}}
	s.server = httptest.NewServer(mw.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		op, _ := idempotency.FromContext(r.Context())
		s.mu.Lock()
		s.runs[op.Key]++
		run := s.runs[op.Key]
		s.mu.Unlock()
		s.during(op.Key)
		w.WriteHeader(http.StatusCreated)
		fmt.Fprintf(w, "%s: run %d, recovered %t", op.Key, run, op.Recovered)
	})))
	t.Cleanup(func() {
		s.server.Close()
		_ = mw.Shutdown(t.Context()) // which has ended, so this stops what a dead server left in the background
	})
	return s
}

func (s *redisShop) id(key string) string { return s.mw.ID("global:", key) }

func (s *redisShop) ran(key string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.runs[key]
}

// post may be called from any goroutine. Without a response, the body is the error.
func (s *redisShop) post(key string) redisReply {
	req, _ := http.NewRequest(http.MethodPost, s.server.URL+"/payments", strings.NewReader("amount=5"))
	req.Host = "shop.test"
	req.Header.Set("Idempotency-Key", key)
	resp, err := s.server.Client().Do(req)
	if err != nil {
		return redisReply{body: err.Error()}
	}
	defer resp.Body.Close()
	body, _ := io.ReadAll(resp.Body)
	var problem struct{ Code string }
	if json.Unmarshal(body, &problem) == nil {
		return redisReply{status: resp.StatusCode, code: problem.Code}
	}
	return redisReply{status: resp.StatusCode, body: string(body), replayed: resp.Header.Get("Idempotency-Replayed") != ""}
}

// hold makes the run of key wait. The function that it returns starts that run, and returns one that ends it.
func (s *redisShop) hold(t *testing.T, key string) func() (finish func() redisReply) {
	entered, proceed, reply := make(chan struct{}), make(chan struct{}), make(chan redisReply, 1)
	enter, letGo := sync.OnceFunc(func() { close(entered) }), sync.OnceFunc(func() { close(proceed) })
	t.Cleanup(letGo)
	s.during = func(k string) {
		if k == key && s.ran(key) == 1 {
			enter()
			<-proceed
		}
	}
	return func() func() redisReply {
		t.Helper()
		go func() { reply <- s.post(key) }()
		select {
		case <-entered:
		case r := <-reply:
			t.Fatalf("the handler did not run: %+v", r)
		}
		return func() redisReply { letGo(); return <-reply }
	}
}

func redisFirst(key string) redisReply {
	return redisReply{status: http.StatusCreated, body: key + ": run 1, recovered false"}
}

func redisReplay(key string) redisReply {
	r := redisFirst(key)
	r.replayed = true
	return r
}

func redisRefusal(err *idempotency.Error) redisReply {
	return redisReply{status: err.Status, code: err.Code}
}

// redisOwnPrefix keeps a test apart from others, and from its own repetitions, on the shared server.
func redisOwnPrefix(t *testing.T) string { return fmt.Sprint(t.Name(), time.Now().UnixNano(), ":") }

// redisContract runs the conformance suite and the model check on one client.
func redisContract(t *testing.T, rdb redis.UniversalClient, opts ...storetest.Option) {
	t.Helper()
	prefix := redisPrefix + rand.Text() + ":"
	store := idempotency.NewRedisStore(rdb, idempotency.WithPrefix(prefix))
	storetest.Run(t, func(*testing.T) idempotency.Store { return store }, append(opts,
		storetest.WithDamage(func(t *testing.T, _ idempotency.Store, id string) {
			require.NoError(t, rdb.Set(t.Context(), prefix+id, "not ours", redis.KeepTTL).Err())
		}))...)
	t.Run("Linearizable", func(t *testing.T) { testmodel.Check(t, store) })
}

// redisLimit leaves a server that many more bytes than it uses now.
func redisLimit(t *testing.T, rdb redis.UniversalClient, more int) {
	t.Helper()
	used, err := strconv.Atoi(rdb.InfoMap(t.Context(), "memory").Item("Memory", "used_memory"))
	require.NoError(t, err)
	require.NoError(t, rdb.ConfigSet(t.Context(), "maxmemory", strconv.Itoa(used+more)).Err())
}

// redisPlain hides a store's Notebook, except at full size. It is for runs that differ in nothing that a Notebook adds.
func redisPlain(s idempotency.Store) idempotency.Store {
	if testenv.Full() {
		return s
	}
	return struct{ idempotency.Store }{s}
}

// redisStalled makes stores whose server has stopped answering.
func redisStalled(wrap func(*testing.T, redis.UniversalClient) redis.UniversalClient) storetest.Option {
	return storetest.WithStalled(func(t *testing.T) idempotency.Store {
		proxy := faultproxy.New(t, testredis.Shared(t))
		rdb := wrap(t, testredis.Client(t, proxy.Addr()))
		require.NoError(t, rdb.Ping(t.Context()).Err()) // one call stalls on an open connection, the rest on new ones
		proxy.Set(faultproxy.Always(faultproxy.Swallow))
		t.Cleanup(func() { proxy.Set(nil); proxy.CutAll() }) // an AutoPipeliner drains its queue when it is closed
		return idempotency.NewRedisStore(rdb)
	})
}

func TestRedisStoreKeepsTheContract(t *testing.T) {
	t.Parallel()
	t.Run("with only the documented commands", func(t *testing.T) {
		t.Parallel()
		_, admin := redisOwnNotes(t)
		redisContract(t, redisLimitedUser(t, admin, redisDocumentedACL(t)),
			redisStalled(func(_ *testing.T, rdb redis.UniversalClient) redis.UniversalClient { return rdb }),
			storetest.WithSmall(func(t *testing.T) idempotency.Store {
				n, rdb := redisOwnNotes(t)
				redisLimit(t, rdb, 1<<20)
				return n.RedisStore
			}))
		for _, denial := range admin.ACLLog(t.Context(), 100).Val() {
			assert.NotEqual(t, "lua", denial.Context, "a script needs %s", denial.Object)
		}
	})
	for name, wrap := range map[string]func(*testing.T, redis.UniversalClient) redis.UniversalClient{"AutoPipeliner": redisAuto, "in batches": redisInBatches} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := idempotency.NewRedisStore(wrap(t, testredis.Client(t, testredis.Shared(t))), idempotency.WithPrefix(redisOwnPrefix(t)))
			storetest.Run(t, func(*testing.T) idempotency.Store { return redisPlain(s) }, redisStalled(wrap))
		})
	}
	t.Run("miniredis", func(t *testing.T) {
		t.Parallel()
		testenv.Slow(t)
		s := idempotency.NewRedisStore(testredis.Client(t, testredis.Mini(t)))
		storetest.Run(t, func(*testing.T) idempotency.Store { return redisPlain(s) })
	})
}

func TestRedisRoundTrips(t *testing.T) {
	t.Parallel()
	proxy := faultproxy.New(t, testredis.Start(t).Addr())
	shop := redisServe(t, testredis.Client(t, proxy.Addr()))
	start := shop.hold(t, "held")
	require.Equal(t, redisFirst("warm"), shop.post("warm")) // connects, and loads the scripts
	costs := func(want int, what string, f func()) {
		t.Helper()
		before := proxy.RoundTrips()
		f()
		assert.Equal(t, want, proxy.RoundTrips()-before, what)
	}
	costs(2, "a first request", func() { require.Equal(t, redisFirst("k"), shop.post("k")) })
	costs(1, "a replay", func() { require.Equal(t, redisReplay("k"), shop.post("k")) })
	start()
	costs(1, "a duplicate in flight", func() { require.Equal(t, redisRefusal(idempotency.ErrInProgress), shop.post("held")) })
}

func TestRedisReplayWritesNothing(t *testing.T) {
	t.Parallel()
	rdb := testredis.Client(t, testredis.Start(t).Addr())
	shop := redisServe(t, rdb)
	writes := func() string {
		return rdb.InfoMap(t.Context(), "persistence").Item("Persistence", "rdb_changes_since_last_save")
	}
	require.Equal(t, redisFirst("k"), shop.post("k"))
	before := writes()
	require.NotEmpty(t, before)
	require.Equal(t, redisReplay("k"), shop.post("k"))
	require.Equal(t, before, writes())
}

func TestRedisPrefix(t *testing.T) {
	t.Parallel()
	rdb := testredis.Client(t, testredis.Start(t).Addr())
	var want []string
	for prefix, opts := range map[string][]idempotency.RedisOption{
		redisPrefix: nil, "shop:": {idempotency.WithPrefix("shop:")}, "": {idempotency.WithPrefix("")},
	} {
		shop := redisServe(t, rdb, opts...)
		require.Equal(t, redisFirst("k"), shop.post("k"))
		require.Equal(t, redisReplay("k"), shop.post("k"))
		require.Equal(t, redisFirst("forgotten"), shop.post("forgotten"))
		require.NoError(t, shop.mw.Forget(t.Context(), shop.id("forgotten")))
		require.InDelta(t, 24, rdb.TTL(t.Context(), prefix+shop.id("k")).Val().Hours(), 0.1)
		want = append(want, prefix+shop.id("k"))
	}
	require.ElementsMatch(t, want, rdb.Keys(t.Context(), "*").Val())
}

func TestRedisF18DamagedValue(t *testing.T) {
	t.Parallel()
	ctx, rdb, prefix := t.Context(), testredis.Client(t, testredis.Shared(t)), redisOwnPrefix(t)
	shop := redisServe(t, rdb, idempotency.WithPrefix(prefix))
	start := shop.hold(t, "lock")
	require.Equal(t, redisFirst("record"), shop.post("record"))
	finish := start()
	lock := rdb.Get(ctx, prefix+shop.id("lock")).Val()
	require.Equal(t, redisFirst("lock"), finish())

	// refused checks that damage stops the key until Forget, and is not made worse.
	refused := func(t *testing.T, key string, want *idempotency.Error, what string) {
		t.Helper()
		before, runs := rdb.Dump(ctx, prefix+shop.id(key)).Val(), shop.ran(key)
		require.Equal(t, redisRefusal(want), shop.post(key), what)
		require.Equal(t, runs, shop.ran(key), what)
		require.Equal(t, before, rdb.Dump(ctx, prefix+shop.id(key)).Val(), what)
		require.NoError(t, shop.mw.Forget(ctx, shop.id(key)), what)
		require.Zero(t, rdb.Exists(ctx, prefix+shop.id(key)).Val(), what)
	}
	for key, value := range map[string]string{"lock": lock, "record": rdb.Get(ctx, prefix+shop.id("record")).Val()} {
		t.Run(key, func(t *testing.T) {
			damaged := func(value, what string) {
				t.Helper()
				require.NoError(t, rdb.Set(ctx, prefix+shop.id(key), value, 48*time.Hour).Err())
				refused(t, key, idempotency.ErrCorruptRecord, what)
			}
			require.NotEmpty(t, value)
			damaged(value+"x", "a byte appended")
			for i := range len(value) {
				if i < 2 || i%8 == 1 || i == len(value)-1 {
					damaged(value[:i], fmt.Sprint("cut to length ", i))
				}
				for bit := range 8 {
					if i == 0 || bit == i%8 {
						flipped := []byte(value)
						flipped[i] ^= 1 << bit
						damaged(string(flipped), fmt.Sprintf("bit %d of byte %d flipped", bit, i))
					}
				}
			}
			require.Equal(t, key+": run 2, recovered false", shop.post(key).body)
		})
	}
	t.Run("another operation's record", func(t *testing.T) {
		require.NoError(t, rdb.Copy(ctx, prefix+shop.id("record"), prefix+shop.id("copy"), 0, false).Err())
		refused(t, "copy", idempotency.ErrCorruptRecord, "copied")
	})
	t.Run("a lock without an expiry", func(t *testing.T) {
		require.NoError(t, rdb.Set(ctx, prefix+shop.id("persisted"), lock, 0).Err())
		refused(t, "persisted", idempotency.ErrInvalidRecord, "no expiry")
	})
	t.Run("another type", func(t *testing.T) {
		for _, write := range [][]any{{"LPUSH", "v"}, {"HSET", "f", "v"}, {"SADD", "v"}, {"ZADD", 1, "v"}, {"XADD", "*", "f", "v"}} {
			key := write[0].(string)
			require.NoError(t, rdb.Do(ctx, append([]any{key, prefix + shop.id(key)}, write[1:]...)...).Err())
			refused(t, key, idempotency.ErrCorruptRecord, key)
			require.Equal(t, redisFirst(key), shop.post(key))
		}
	})
}

func TestRedisForgetSparesANewerRun(t *testing.T) {
	t.Parallel()
	addr := testredis.Start(t).Addr()
	shop, proxy := redisServe(t, testredis.Client(t, addr)), faultproxy.New(t, addr)
	rdb := testredis.Client(t, proxy.Addr())
	require.Equal(t, redisFirst("k"), shop.post("k"))

	// The reply to the deletion is lost, and the client's retry completes before anything else reaches Redis.
	lose, lost := faultproxy.Once(faultproxy.DropReply, "'DEL'")
	retry := sync.OnceValue(func() redisReply { return shop.post("k") })
	proxy.Set(func(request []byte) faultproxy.Fault {
		if lost.Load() {
			retry()
		}
		return lose(request)
	})
	require.Error(t, idempotency.NewRedisStore(rdb).Forget(t.Context(), shop.id("k")))
	require.Equal(t, "k: run 2, recovered false", retry().body)
	require.Equal(t, redisReply{status: http.StatusCreated, body: "k: run 2, recovered false", replayed: true}, shop.post("k"))
}

func TestRedisF19OutOfMemory(t *testing.T) {
	t.Parallel()
	ctx, rdb := t.Context(), testredis.Client(t, testredis.Start(t).Addr())
	shop, store := redisServe(t, rdb), idempotency.NewRedisStore(rdb)
	start := shop.hold(t, "under way")
	require.Equal(t, redisFirst("old"), shop.post("old"))
	finish := start()
	claims := map[string]idempotency.Claim{}
	for _, id := range []string{"released", "abandoned"} {
		claims[id] = idempotency.Claim{ID: id, LockTTL: time.Hour, CacheDuration: time.Hour}
		_, err := store.Acquire(ctx, claims[id])
		require.NoError(t, err)
	}

	require.NoError(t, rdb.ConfigSet(ctx, "maxmemory", "1").Err())
	require.NoError(t, rdb.ScriptFlush(ctx).Err()) // loading a script must not need room either
	require.Equal(t, redisRefusal(idempotency.ErrStoreUnavailable), shop.post("new"))
	require.Zero(t, shop.ran("new"))
	require.Equal(t, redisReplay("old"), shop.post("old"))
	require.Equal(t, redisRefusal(idempotency.ErrInProgress), shop.post("under way"))
	require.Equal(t, redisFirst("under way"), finish())
	require.Equal(t, redisReplay("under way"), shop.post("under way"))
	require.NoError(t, store.Renew(ctx, claims["released"]))
	require.NoError(t, store.Release(ctx, claims["released"]))
	require.NoError(t, store.Abandon(ctx, claims["abandoned"]))
	require.NoError(t, shop.mw.Forget(ctx, shop.id("old")))

	require.NoError(t, rdb.ConfigSet(ctx, "maxmemory", "0").Err())
	require.Equal(t, redisFirst("new"), shop.post("new"))
}

func TestRedisWithTooFewReplicas(t *testing.T) {
	t.Parallel()
	rdb := testredis.Client(t, testredis.Start(t).Addr())
	shop := redisServe(t, rdb)
	require.Equal(t, redisFirst("old"), shop.post("old"))
	require.NoError(t, rdb.ConfigSet(t.Context(), "min-replicas-to-write", "1").Err())
	require.Equal(t, redisReplay("old"), shop.post("old"))
	if strings.HasPrefix(rdb.InfoMap(t.Context(), "server").Item("Server", "redis_version"), "6.") {
		require.Equal(t, redisFirst("new"), shop.post("new"), "the docs say that Redis 6.2 exempts scripts")
		return
	}
	require.Equal(t, redisRefusal(idempotency.ErrStoreUnavailable), shop.post("new"))
	require.Zero(t, shop.ran("new"))
}

func TestRedisResponseOverTheServersLimit(t *testing.T) {
	t.Parallel()
	store := idempotency.NewRedisStore(testredis.Client(t, testredis.Start(t, "--proto-max-bulk-len", "1mb").Addr()))
	claim := idempotency.Claim{ID: "large", LockTTL: time.Hour, CacheDuration: time.Hour}
	_, err := store.Acquire(t.Context(), claim)
	require.NoError(t, err)
	for _, size := range []int{1 << 20, 16 << 20} {
		require.ErrorIs(t, store.Complete(t.Context(), claim, make([]byte, size)), idempotency.ErrResponseTooLarge, size)
	}
	require.NoError(t, store.Complete(t.Context(), claim, make([]byte, 1<<20-100)))
}

// The golden values are the stored format: each release reads them, and writes them until it has a new version.
func TestRedisGoldenValues(t *testing.T) {
	t.Parallel()
	var golden struct {
		Key    string
		Values map[string]string
	}
	file, err := os.ReadFile("testdata/v1/redis.json")
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(file, &golden))
	ctx, rdb := t.Context(), testredis.Client(t, testredis.Mini(t))
	set := func(t *testing.T, kind string, ttl time.Duration) {
		t.Helper()
		value, err := hex.DecodeString(golden.Values[kind])
		require.NoError(t, err)
		require.NotEmpty(t, value)
		require.NoError(t, rdb.Set(ctx, golden.Key, value, ttl).Err())
	}

	const live, lapsed = 25 * time.Hour, 23 * time.Hour // the locks were to be kept for 24 hours
	rerun := redisReply{status: http.StatusCreated, body: "golden: run 1, recovered true"}
	for _, tc := range []struct {
		kind string
		ttl  time.Duration
		want redisReply
	}{
		{"locked", live, redisRefusal(idempotency.ErrInProgress)},
		{"locked", lapsed, rerun},
		{"taken over", live, redisRefusal(idempotency.ErrInProgress)},
		{"taken over", lapsed, rerun},
		{"abandoned", live, rerun},
		{"completed", lapsed, redisReplay("golden")},
		{"marker", lapsed, redisRefusal(idempotency.ErrUnreplayable)},
		{"lock of a newer release", lapsed, redisRefusal(idempotency.ErrInvalidRecord)},
		{"record of a newer release", lapsed, redisRefusal(idempotency.ErrInvalidRecord)},
	} {
		set(t, tc.kind, tc.ttl)
		assert.Equal(t, tc.want, redisServe(t, rdb).post("golden"), "%s for %v", tc.kind, tc.ttl)
	}

	writes := func(kind string, err error) {
		t.Helper()
		require.NoError(t, err)
		assert.Equal(t, golden.Values[kind], hex.EncodeToString([]byte(rdb.Get(ctx, golden.Key).Val())), kind)
	}
	shop, store := redisServe(t, rdb), idempotency.NewRedisStore(rdb)
	require.NoError(t, rdb.Del(ctx, golden.Key).Err())
	require.Equal(t, redisFirst("golden"), shop.post("golden"))
	writes("completed", nil)

	claim := idempotency.Claim{ID: shop.id("golden"), Owner: [16]byte([]byte("the first owner.")), LockTTL: time.Hour, CacheDuration: 24 * time.Hour}
	found, err := store.Acquire(ctx, claim)
	require.NoError(t, err)
	require.NoError(t, store.Forget(ctx, claim.ID))
	claim.Fingerprint = found.Fingerprint
	_, err = store.Acquire(ctx, claim)
	writes("locked", err)
	writes("abandoned", store.Abandon(ctx, claim))
	claim.Owner, claim.TakeOver = [16]byte([]byte("the second owner")), true
	_, err = store.Acquire(ctx, claim)
	writes("taken over", err)
}
