package webhook

import (
	"cmp"
	"database/sql"
	"fmt"
	"log/slog"
	"time"
)

// Config adjusts an [Inbox]. Every field is optional.
type Config struct {
	// Retention is how long [Inbox.Prune] spares an event's ID. It is fixed when the event
	// is recorded, so inboxes with different values can share the table. The default is
	// 100 days. An event that is sent again after its ID is pruned takes effect again.
	Retention time.Duration

	// Timeout is how long [Inbox.Handler] gives a delivery, for the waits behind duplicates and
	// the work on all its events, whether or not the provider has hung up. The default is a minute.
	Timeout time.Duration

	// MaxBodyBytes is the largest body that [Inbox.Handler] reads. It is held in memory
	// before its signature can be checked. The default is 32 MiB.
	MaxBodyBytes int64

	// Isolation is the level of the work's transaction. The default is the connection's.
	Isolation sql.IsolationLevel

	// SkipMigrations leaves the table to your own tool, which applies the files in
	// this package's migrations folder. [New] then only checks that it has done so.
	SkipMigrations bool

	// Logger is told why a delivery was refused or failed. It never gets a body,
	// a signature or a secret from this package. The default is [slog.Default].
	Logger *slog.Logger
}

func (c Config) withDefaults() Config {
	c.Retention = cmp.Or(c.Retention, 100*24*time.Hour)
	c.Timeout = cmp.Or(c.Timeout, time.Minute)
	c.MaxBodyBytes = cmp.Or(c.MaxBodyBytes, 32<<20)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	return c
}

func (c Config) validate() error {
	// Less than a millisecond is a number of days or seconds that lacks its unit.
	switch {
	case c.Retention < time.Millisecond:
		return fmt.Errorf("Config.Retention is %v: use a duration such as 100 * 24 * time.Hour", c.Retention)
	case c.Timeout < time.Millisecond:
		return fmt.Errorf("Config.Timeout is %v: use a duration such as time.Minute", c.Timeout)
	case c.MaxBodyBytes < 0:
		return fmt.Errorf("Config.MaxBodyBytes is %d: it cannot be negative", c.MaxBodyBytes)
	}
	return nil
}
