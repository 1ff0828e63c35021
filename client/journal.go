package client

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/idempotency/idempotency/client/internal/decide"
	"github.com/idempotency/idempotency/internal/sqldb"
	"github.com/idempotency/idempotency/keyring"
)

//go:embed migrations statements
var files embed.FS

// A journal is one account's rows. It runs the statements, and holds none of the rules.
type journal struct {
	db      *sqldb.DB
	account string
	cipher  keyring.Cipher // or nil
}

func (j journal) script(name string, args sqldb.Args) sqldb.Script {
	args["account"] = j.account
	return j.db.Script(name, args)
}

// checkName is needed because PostgreSQL would fail on some texts, and abort the caller's transaction.
func checkName(name string) error {
	if !isName(name) {
		return fmt.Errorf("%w: an ID or a key %s", ErrNotFound, nameRule)
	}
	return nil
}

// row returns what a script finds by an action's ID or key.
func (j journal) row(ctx context.Context, q sqldb.Runner, script, name string) (sqldb.Row, error) {
	if err := checkName(name); err != nil {
		return nil, err
	}
	result, err := q.Run(ctx, j.script(script, sqldb.Args{"id": name, "key": name}))
	switch {
	case err != nil:
		return nil, journalError(err)
	case len(result.Rows) == 0:
		return nil, fmt.Errorf("%w: %q", ErrNotFound, name)
	}
	return result.Rows[0], nil
}

// open scans and decrypts a row whose statement was sent at readAt.
func (j journal) open(ctx context.Context, readAt time.Time, row sqldb.Row) (record, error) {
	r, err := scanRecord(readAt, row)
	if err == nil {
		err = j.sealer(r.id, r.key).openResults(ctx, &r)
	}
	if err != nil {
		return record{}, journalError(err)
	}
	return r, nil
}

// read returns the record that the named script finds.
func (j journal) read(ctx context.Context, q sqldb.Runner, script, id string) (record, error) {
	readAt := time.Now()
	row, err := j.row(ctx, q, script, id)
	if err != nil {
		return record{}, err
	}
	return j.open(ctx, readAt, row)
}

func (j journal) byID(ctx context.Context, q sqldb.Runner, id string) (record, error) {
	return j.read(ctx, q, "get", id)
}

func (j journal) byKey(ctx context.Context, q sqldb.Runner, key string) (record, error) {
	id, err := j.idOfKey(ctx, q, key)
	if err != nil {
		return record{}, err
	}
	return j.byID(ctx, q, id)
}

func (j journal) idOfKey(ctx context.Context, q sqldb.Runner, key string) (id string, _ error) {
	key = strings.ToLower(strings.Trim(key, "\" \t\r\n")) // what a remote or an operator may have done to a UUID
	row, err := j.row(ctx, q, "id_of_key", key)
	if err == nil {
		err = journalError(row.Scan(&id))
	}
	return id, err
}

// insert adds a prepared action unless the ID is taken, and returns the ID's record.
func (j journal) insert(ctx context.Context, q sqldb.Runner, id, key string, req request) (_ record, err error) {
	stored, mark := storeRequest(req), ""
	if j.cipher != nil {
		mark = encryptedMark
		if stored, err = j.sealer(id, key).sealRequest(ctx, stored); err != nil {
			return record{}, journalError(err)
		}
	}
	args := sqldb.Args{
		"id": id, "key": key, "fingerprint": req.fingerprint(), "endpoint": req.endpoint(), "verdict": mark, "head_start": decide.HeadStart.Milliseconds(),
		"method": stored.method, "url": stored.url, "host": stored.host, "header": stored.header, "body": stored.body,
	}
	readAt := time.Now()
	// Two statements run in a transaction, so an insert that the caller has stopped waiting for cannot commit later.
	result, err := q.Run(ctx, slices.Concat(j.script("insert", args), j.script("get", args)))
	switch {
	case err != nil:
		return record{}, journalError(err)
	case len(result.Rows) > 0:
		return j.open(ctx, readAt, result.Rows[0])
	case j.db.Has("existing"):
		return j.read(ctx, q, "existing", id)
	default:
		return j.byID(ctx, q, id)
	}
}

// save writes a record that tx has locked, and read as before.
func (j journal) save(ctx context.Context, tx sqldb.Tx, r, before record) error {
	if err := j.sealer(r.id, r.key).sealResults(ctx, &r, before); err != nil {
		return journalError(err)
	}
	args, err := r.args()
	if err == nil {
		_, err = tx.Run(ctx, append(j.script("save", args), j.historyScript(r)...))
	}
	return journalError(err)
}

func (j journal) request(ctx context.Context, q sqldb.Runner, of record) (request, error) {
	row, err := j.row(ctx, q, "request", of.id)
	if err != nil {
		return request{}, err
	}
	var stored storedRequest
	if err = row.Scan(&stored.method, &stored.url, &stored.host, &stored.header, &stored.body); err == nil {
		stored, err = j.sealer(of.id, of.key).openRequest(ctx, stored)
	}
	if err != nil {
		return request{}, journalError(err)
	}
	req, err := stored.parse()
	return req, journalError(err)
}

// The lists of actions, each the name of a script.
const (
	unresolved  = "unresolved"
	conflicts   = "conflicts"
	dueFirst    = "due_first"
	dueAgain    = "due_again"
	dueVerdicts = "due_verdicts"
)

// A position is a row's place in a list. The rows of each list begin with it.
type position struct {
	millis int64
	id     string
}

const pageSize = 256

// A visitor is given a list's rows until it wants no more, or fails.
type visitor func(sqldb.Row) (more bool, _ error)

// each visits a list from after a position. It reads a page at a time, and holds no connection in between.
// actionID is for the list of one action's verdicts.
func (j journal) each(ctx context.Context, list string, after position, actionID string, visit visitor) error {
	for {
		page, err := j.alone().Run(ctx, j.script(list, sqldb.Args{"after": after.millis, "after_id": after.id, "size": pageSize, "action_id": actionID}))
		if err != nil {
			return journalError(err)
		}
		for _, row := range page.Rows {
			if more, err := visit(row); !more || err != nil {
				return err
			}
		}
		if len(page.Rows) < pageSize {
			return nil
		}
		if err := page.Rows[pageSize-1][:2].Scan(&after.millis, &after.id); err != nil {
			return journalError(err)
		}
	}
}

// search visits the rows that have the text as their ID or key. Spaces may have been pasted with it.
func (j journal) search(ctx context.Context, text string, visit visitor) error {
	keyed, err := j.idOfKey(ctx, j.alone(), text)
	if err != nil && !errors.Is(err, ErrNotFound) {
		return err
	}
	for _, id := range slices.Compact(slices.Sorted(slices.Values([]string{text, strings.TrimSpace(text), keyed}))) {
		switch row, err := j.row(ctx, j.alone(), "get", id); {
		case errors.Is(err, ErrNotFound):
		case err != nil:
			return err
		default:
			if more, err := visit(row); !more || err != nil {
				return err
			}
		}
	}
	return nil
}

func (j journal) prune(ctx context.Context, script string, retention time.Duration) (int64, error) {
	n, err := j.db.Prune(ctx, func() (int64, error) {
		result, err := j.db.Run(ctx, j.script(script, sqldb.Args{"retention": retention.Milliseconds(), "size": sqldb.PruneBatch}))
		return result.Count, err
	})
	return n, journalError(err)
}

// errJournal wraps every failure of the database or the cipher.
var errJournal = errors.New("client: journal")

func journalError(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %w", errJournal, err)
}
