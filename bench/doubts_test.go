package bench

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/admin"
	"github.com/idempotency/idempotency/internal/test/testdb"
	"github.com/idempotency/idempotency/internal/test/testredis"
	"github.com/idempotency/idempotency/sqlstore"
)

const (
	doubts       = 100_000
	plainRecords = 900_000
	customers    = 10_000
)

// BenchmarkDoubts times the operators' page with 100,000 doubts among a million records.
// The doubts are real requests. The other records are copies of one real record, under other IDs.
func BenchmarkDoubts(b *testing.B) {
	b.Run("PostgreSQL", func(b *testing.B) {
		db := testdb.Postgres(b).Open(b)
		db.SetMaxIdleConns(connections)
		timePages(b, orPanic(sqlstore.New(b.Context(), db, sqlstore.Config{})), func(id string) {
			orPanic(db.Exec(`INSERT INTO idempotency_records (id, state, owner, fingerprint, lease_ends_at, expires_at, response, notebook_owner)
				SELECT md5(n::text), state, owner, fingerprint, lease_ends_at, expires_at, response, notebook_owner
				FROM idempotency_records, generate_series(1, $2::int) n WHERE id = $1`, id, plainRecords))
			orPanic(db.Exec(`VACUUM ANALYZE idempotency_records`)) // as autovacuum would have
		})
	})
	b.Run("Redis", func(b *testing.B) {
		rdb := testredis.Client(b, testredis.Start(b).Addr())
		timePages(b, idempotency.NewRedisStore(rdb, idempotency.WithPrefix("bench:")), func(id string) {
			value, pipe := orPanic(rdb.Get(b.Context(), "bench:"+id).Result()), rdb.Pipeline()
			for n := 1; n <= plainRecords; n++ {
				if pipe.Set(b.Context(), fmt.Sprintf("bench:%032x", n), value, time.Hour); n%1000 == 0 {
					orPanic(pipe.Exec(b.Context()))
				}
			}
		})
	})
}

func timePages(b *testing.B, store idempotency.Store, copyRecord func(id string)) {
	quiet := slog.New(slog.DiscardHandler)
	mw := orPanic(idempotency.New(idempotency.Config{
		Store: store, Logger: quiet, StoreTimeout: time.Minute, UserID: func(r *http.Request) (string, bool) { return r.Header.Get("User"), true },
	}))
	send := func(h http.HandlerFunc, n int) {
		defer func() { _ = recover() }()
		r := httptest.NewRequest(http.MethodPost, "/payments", http.NoBody)
		r.Header = http.Header{"Idempotency-Key": {fmt.Sprint("pay-", n)}, "User": {fmt.Sprint(n % customers)}}
		mw.Handler(h).ServeHTTP(httptest.NewRecorder(), r)
	}
	var senders sync.WaitGroup
	for first := range connections {
		senders.Go(func() {
			for n := first; n < doubts; n += connections {
				send(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }, n)
			}
		})
	}
	senders.Wait()
	send(pay, doubts)
	copyRecord(mw.ID("user:0", fmt.Sprint("pay-", doubts)))

	page := orPanic(admin.New(admin.Config{Store: store, Logger: quiet, Operator: func(*http.Request) (string, bool) { return "alice", true }})).Handler()
	get := func(b *testing.B, query string, want int) (next string) {
		w := httptest.NewRecorder()
		page.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/"+query+"&format=json", http.NoBody))
		var list struct {
			Count int
			Next  string
		}
		if err := json.Unmarshal(w.Body.Bytes(), &list); err != nil || w.Code != http.StatusOK || list.Count != want {
			b.Fatalf("%s: status %d, count %d, error %v", query, w.Code, list.Count, err)
		}
		return list.Next
	}
	began := time.Now()
	next := get(b, "?", doubts)
	first := time.Since(began)
	b.Run("first use", func(b *testing.B) { report(b, first.Seconds()*1000, "ms") })
	for _, row := range []struct {
		name, query string
		count       int
	}{{"first page", "?", doubts}, {"next page", next, doubts}, {"customer", "?scope=42", doubts / customers}, {"key", "?key=pay-42", 1}} {
		b.Run(row.name, func(b *testing.B) {
			report(b, medianOf(5, func(int) { get(b, row.query, row.count) })/1e6, "ms")
		})
	}
}
