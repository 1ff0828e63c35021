package soak

import (
	"context"
	"encoding/json"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// A ledger has the truth: a list of lines for each key. No fault touches it.
type ledger struct{ *redis.Client }

// openLedger uses a database of its own, which the operators' scans do not have to cross.
func openLedger(addr string) ledger {
	return ledger{redis.NewClient(&redis.Options{
		Addr: addr, DB: 1, MaxRetries: -1, ReadTimeout: time.Minute, WriteTimeout: time.Minute, DialTimeout: time.Minute,
	})}
}

func ledgerKey(key string) string { return "ledger:" + key }

// A line is one thing that has happened to a flow.
type line struct {
	What  event
	At    time.Time
	Step  string `json:",omitempty"`
	Value string `json:",omitempty"` // an effect's ID, or what a step has returned

	// These are of an attempt, and Recovered also of a rerun.
	Since     time.Time `json:",omitzero"` // its run's lease began no sooner
	StepKey   string    `json:",omitempty"`
	Recovered bool      `json:",omitempty"`

	// These are of a verdict, and Operation also of a rerun.
	Operation string `json:",omitempty"`
	Runs      int    `json:",omitempty"`
}

type event string

const (
	tookEffect event = "effect"
	declined   event = "declined"
	looked     event = "looked" // a Lookup or an operator is about to read the ledger
	finished   event = "finished"
	reran      event = "rerun"
	verdictWon event = "verdict"
)

// add appends lines, and returns all that the key has then.
func (l ledger) add(key string, lines ...line) ([]line, error) {
	ctx, pipe := context.Background(), l.Pipeline()
	for _, entry := range lines {
		text, _ := json.Marshal(entry)
		pipe.RPush(ctx, ledgerKey(key), text)
	}
	all := pipe.LRange(ctx, ledgerKey(key), 0, -1)
	if _, err := pipe.Exec(ctx); err != nil {
		return nil, err
	}
	return decode[line](all.Val())
}

// look returns the ID of a step's first effect, if there is one.
func (l ledger) look(key, step string) (id string, found bool, err error) {
	lines, err := l.add(key, line{What: looked, At: time.Now(), Step: step})
	if i := slices.IndexFunc(lines, func(e line) bool { return e.What == tookEffect && e.Step == step }); i >= 0 {
		return lines[i].Value, true, err
	}
	return "", false, err
}

// strikes reports whether this is the attempt to which the step's fault happens.
func (l ledger) strikes(key string, s step) bool {
	return s.Fault != "" && l.SetNX(context.Background(), "fault:"+key+":"+s.Name, 1, 0).Val()
}

func decode[T any](texts []string) (lines []T, err error) {
	err = json.Unmarshal([]byte("["+strings.Join(texts, ",")+"]"), &lines)
	return lines, err
}

// isLate reports that lines[i] came after someone had looked for it in vain, and had waited for a lease before that.
// The guarantees allow that of a process that stands still, and of a request that takes longer than settleTime.
func isLate(lines []line, i int) bool {
	return slices.ContainsFunc(lines[:i], func(e line) bool {
		return e.What == looked && e.Step == lines[i].Step && e.At.Sub(lines[i].Since) >= lease-clockSlack
	})
}

// withdrawnKey counts, by operation, the Clears that were withdrawn because their run had gone on.
const withdrawnKey = "withdrawn"

// A withdrawalLog counts them from a server's log, which has each before the store does.
type withdrawalLog struct {
	slog.Handler
	ledger ledger
}

func (withdrawalLog) Enabled(_ context.Context, level slog.Level) bool {
	return level >= slog.LevelError
}

func (l withdrawalLog) Handle(ctx context.Context, r slog.Record) error {
	if strings.Contains(r.Message, "had cleared has gone on") {
		for attr := range r.Attrs {
			l.ledger.HIncrBy(context.WithoutCancel(ctx), withdrawnKey, attr.Value.String(), 1)
		}
	}
	return nil
}
