package sqlcore

import (
	"fmt"
	"slices"
	"strings"
)

// sharedQueries do on PostgreSQL, for many calls at once, what the query of the same name does for one.
// Each row that they return begins with the ID of its call.
type sharedQueries struct{ claim, finish, annotate query }

func (b builder) sharedQueries() (q sharedQueries) {
	q.claim = b.forEach(`changed AS (` + insert + `, notebook_owner, notebook, revision, label)
			SELECT @id, 'locked', @owner, @fingerprint, {now} + @lease, {now} + @lease + @keep, NULL, @owner, @notebook, @resumable::int, @label FROM a
			WHERE pg_try_advisory_xact_lock_shared(` + operationKey("@id") + `) ON CONFLICT (id) DO NOTHING RETURNING id, notebook, revision),
		second AS (` + markResumable + `WHERE revision > 0)
		SELECT id, NULL, NULL, NULL, NULL, NULL, NULL, NULL FROM changed
		UNION ALL SELECT r.id, ` + recordColumns + ` FROM a JOIN idempotency_records r ON r.id = @id WHERE @id NOT IN (SELECT id FROM changed)`)

	q.finish = b.forEach(`changed AS (` + b.plainEnding(`FROM a`, `true`) + `r.owner = excluded.owner AND ` + isLock + ` RETURNING id, state, notebook, revision),
		second AS (DELETE FROM idempotency_notes n USING changed r WHERE r.revision > 0 AND n.id = r.id AND n.notebook = r.notebook)
		SELECT id, state FROM changed`)

	q.annotate = b.forEach(`changed AS (` + b.countNote(`FROM a`) + ` RETURNING r.id, r.state, r.notebook, @name, @isStep AS step, @value),
		second AS (` + insertNote + `SELECT id, notebook, name, step, {now}, value FROM changed` + replaceNote + `)
		SELECT id, state FROM changed`)
	return q
}

// forEach puts the table "a" before text, with a row for each call. Each parameter is a column of it, and is sent as an array.
//
// The time limit keeps one call's locked row from holding up the others. As a filter, it also has
// PostgreSQL expect a single row, and so keep one plan, which uses the indexes however small the tables begin.
func (b builder) forEach(text string) query {
	names := slices.Compact(slices.Sorted(slices.Values(parameterName.FindAllString(text, -1))))
	var q query
	var arrays []string
	for i, name := range names {
		q.params, arrays = append(q.params, parameters[name]), append(arrays, fmt.Sprintf("$%d::%s[]", i+1, parameters[name].cast))
	}
	q.sql = b.dialect.SQL(`WITH a AS (SELECT * FROM unnest(` + strings.Join(arrays, ", ") + `) a (` + strings.ReplaceAll(strings.Join(names, ", "), "@", "") + `)
		WHERE set_config('lock_timeout', '50ms', true) = '50ms'), ` + strings.ReplaceAll(text, "@", "a."))
	return q
}
