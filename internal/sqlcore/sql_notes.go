package sqlcore

import "strings"

// page is the number of rows that one statement lists or prunes.
const (
	page    = 500
	pageSQL = "500"
)

const (
	insertNote    = `INSERT INTO idempotency_notes (id, notebook, name, step, written_at, value) `
	markResumable = insertNote + `SELECT id, notebook, '', false, {now}, NULL FROM changed `
	replaceNote   = ` ON CONFLICT (id, notebook, name) DO UPDATE SET step = excluded.step, written_at = excluded.written_at, value = excluded.value`
	joinOwnCommit = `LEFT JOIN idempotency_commits own ON own.id = r.id AND own.owner = r.owner AND own.step = 0 AND r.state <> 'completed'`

	// entryWidth is the number of entryColumns.
	entryWidth = 15
)

// entryColumns are what scanRow reads. They need joinOwnCommit.
func entryColumns(response string) string {
	return strings.Replace(recordColumns, `r.response`, response, 1) + `,
		CASE WHEN ` + ours + ` THEN r.notebook END, r.revision, ` + ours + ` AND r.listed, ` + ours + ` AND r.label IS NOT NULL,
		own.step IS NOT NULL, own.retain,
		(SELECT count(*) FROM ` + commits + ` AND c.step <> 0),
		(SELECT count(*) FROM ` + commits + ` AND c.step <> 0 AND c.retain IS NULL)`
}

// noteQueries need the second migration.
type noteQueries struct {
	check    query // fails unless the migration has been applied, and its tables may be used
	annotate query
	entry    query // the row with its label, and a row for each note
	amend    query
	putNote  query

	// These return a page of rows after @id, each with its ID, whether a transaction is open, and its mark's notebook.
	unfinished, resumable query

	tidy                     query // deletes the notes of @id that no operation has
	sweepNotes, sweepCommits sweep
}

// A sweep deletes the rows of a table that no operation has, one range of IDs at a time.
type sweep struct {
	next   query // the last ID in a page after @id
	delete query // after @id, up to @lastID
}

func (b builder) noteQueries() (q noteQueries) {
	q.check = b.query(`EXPLAIN ` + insertNote + `SELECT r.id, r.notebook, '', r.listed, r.revision + c.step + c.retain, coalesce(r.label, r.notebook_owner, c.response)
		FROM idempotency_records r, idempotency_commits c WHERE false` + replaceNote)

	q.annotate = b.chain(b.countNote(``), insertNote+`SELECT id, notebook, @name, @isStep, {now}, @value FROM changed WHERE true`+replaceNote)

	q.entry = b.query(`SELECT ` + entryColumns(`coalesce(own.response, r.response)`) + `, CASE WHEN ` + ours + ` THEN r.label END, NULL, NULL, NULL
		FROM idempotency_records r ` + joinOwnCommit + ` WHERE r.id = @id
		UNION ALL SELECT ` + strings.Repeat(`NULL, `, entryWidth) + `n.value, n.name, n.step, n.written_at
		FROM idempotency_records r JOIN idempotency_notes n ON n.id = r.id AND n.notebook = r.notebook WHERE r.id = @id AND ` + ours + ` AND n.name <> ''`)

	q.amend = b.query(`UPDATE idempotency_records AS r SET state = @state, owner = @owner, response = @response, lease_ends_at = {now}, expires_at = {now} + @keep,
		notebook_owner = @owner, notebook = @notebook, revision = @wasRevision + 1, listed = @listed, label = CASE WHEN @keepsLabel THEN label END
		WHERE id = @id AND ` + asRead + ` AND coalesce(revision, 0) = @wasRevision RETURNING state`)
	q.putNote = b.query(insertNote + `VALUES (@id, @notebook, @name, @isStep, {now}, @value)` + replaceNote)

	open := b.either(`r.state <> 'completed' AND r.lease_ends_at <= {now} AND `+inTransaction("r.id"), `false`)
	q.unfinished = b.query(`SELECT ` + entryColumns(`NULL`) + `, r.id, ` + open + `, NULL FROM idempotency_records r ` + joinOwnCommit + `
		WHERE r.id > @id AND (r.state <> 'completed' OR r.listed) ORDER BY r.id LIMIT ` + pageSQL)
	q.resumable = b.query(`SELECT ` + entryColumns(`NULL`) + `, n.id, ` + open + `, n.notebook
		FROM (SELECT id, notebook FROM idempotency_notes WHERE name = '' AND id > @id ORDER BY id LIMIT ` + pageSQL + `) n
		LEFT JOIN idempotency_records r ON r.id = n.id ` + joinOwnCommit + ` ORDER BY n.id`)

	// OFFSET keeps PostgreSQL from making a join of it, for which it might read all records.
	noRecord := func(where string) string {
		return ` AND NOT EXISTS (SELECT 1 FROM idempotency_records r WHERE ` + where + b.either(` OFFSET 0)`, `)`)
	}
	orphan := noRecord(`r.id = n.id AND r.notebook = n.notebook AND ` + ours + ` AND (n.name <> '' OR r.state <> 'completed')`)
	q.tidy = b.query(`DELETE FROM idempotency_notes AS n WHERE id = @id` + orphan)
	q.sweepNotes = b.sweep(`idempotency_notes AS n`, orphan)
	q.sweepCommits = b.sweep(`idempotency_commits AS c`, noRecord(`r.id = c.id AND r.owner = c.owner AND r.state <> 'completed'`))
	return q
}

// countNote changes the row of a lock for a note. Leaving the lease and, mostly, the expiry alone lets PostgreSQL do so without its indexes.
func (b builder) countNote(from string) string {
	return `UPDATE idempotency_records AS r SET revision = revision + 1,
		state = CASE WHEN @isStep AND NOT ` + hasSteps + ` THEN state || '+steps' ELSE state END,
		expires_at = ` + b.greatest(`expires_at`, b.greatest(`lease_ends_at`, `{now}`)+` + @keep`) + ` ` + from + ` WHERE ` + held + ` AND ` + ours
}

func (b builder) sweep(table, orphan string) sweep {
	return sweep{
		next:   b.query(`SELECT max(id) FROM (SELECT id FROM ` + table + ` WHERE id > @id ORDER BY id LIMIT ` + pageSQL + `) page`),
		delete: b.query(`DELETE FROM ` + table + ` WHERE id > @id AND id <= @lastID` + orphan),
	}
}
