-- The store's statements for SQLite. postgres.sql has the same scripts, and says more about them.
-- If the first statement of a script finds or changes no row, the rest is skipped. Times are Unix milliseconds.
--
-- To try one in the sqlite3 shell, set its parameters first. The clock is
--   .parameter set :now "CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER)"

-- name: check
EXPLAIN INSERT INTO idempotency_records (id, tags) VALUES ('', 0) ON CONFLICT (id) DO NOTHING;
EXPLAIN INSERT INTO idempotency_commits (id) VALUES ('') ON CONFLICT (id, owner, step) DO NOTHING;
EXPLAIN SELECT id FROM idempotency_notes INDEXED BY idempotency_notes_due WHERE name = '';

-- name: peek
-- There is no claim, since a replay must not wait for the writer.
SELECT state, owner, fingerprint, response, lease_ends_at, expires_at, :now FROM idempotency_records WHERE id = :id;

-- name: insert
INSERT INTO idempotency_records (id, state, owner, fingerprint, response, lease_ends_at, expires_at, notebook_owner, notebook, revision, listed, label, tags, started_at)
VALUES (:id, :state, :owner, :fingerprint, :response, :now + :lease, :now + :lease + :keep, :owner, :notebook, :resumable, :listed, :label, :tags, :started)
ON CONFLICT (id) DO NOTHING;

-- name: mark_resumable
INSERT INTO idempotency_notes (id, notebook, name, step, written_at) VALUES (:id, :notebook, '', false, :now);

-- name: read
SELECT r.state, r.owner, r.fingerprint, CASE WHEN row_number() OVER () = 1 THEN r.response END, r.lease_ends_at, r.expires_at, :now,
    r.notebook_owner = r.owner, r.notebook, r.revision, r.listed, CASE WHEN row_number() OVER () = 1 THEN r.label END, c.steps, c.strays, r.wakes_at,
    n.name, n.step, n.written_at, n.value
FROM idempotency_records r
CROSS JOIN (
    SELECT count(*) AS steps, count(*) FILTER (WHERE c.retain IS NULL) AS strays
    FROM idempotency_commits c JOIN idempotency_records r USING (id, owner) WHERE id = :id
) c
LEFT JOIN idempotency_notes n ON :with_notes AND n.id = r.id AND n.notebook = r.notebook AND r.notebook_owner = r.owner AND n.name <> ''
WHERE r.id = :id;

-- name: in_transaction
-- There is no way to look, so it waits until no transaction is open, and finds nothing.
UPDATE idempotency_records SET state = state WHERE false;

-- name: lock
UPDATE idempotency_records SET state = state WHERE id = :id;

-- name: rewrite
UPDATE idempotency_records
SET state = :state, owner = :owner, response = :response, lease_ends_at = :now + :lease, expires_at = :now + :lease + :keep,
    notebook_owner = :owner, notebook = :notebook, revision = coalesce(revision, 0) + 1, listed = :listed, label = :label,
    unlisted = :unlisted, wakes_at = NULL
WHERE id = :id;
UPDATE idempotency_notes SET written_at = :now WHERE id = :id AND notebook = :notebook AND name = '' AND written_at > :now;
DELETE FROM idempotency_commits WHERE id = :id;

-- name: delete
DELETE FROM idempotency_records WHERE id = :id;
DELETE FROM idempotency_notes WHERE id = :id;
DELETE FROM idempotency_commits WHERE id = :id;

-- name: put_note
INSERT OR REPLACE INTO idempotency_notes (id, notebook, name, step, written_at, value) VALUES (:id, :notebook, :name, :is_step, :now, :value);

-- name: tidy
DELETE FROM idempotency_notes WHERE id = :id AND notebook = :notebook AND (name = '' OR NOT :retains);
DELETE FROM idempotency_commits WHERE id = :id AND owner = :owner;

-- name: renew
UPDATE idempotency_records SET lease_ends_at = :now + :lease, expires_at = :now + :lease + :keep
WHERE id = :id AND owner = :owner AND state IN ('locked', 'recovered', 'locked+steps', 'recovered+steps') AND expires_at > :now;

-- name: extend
UPDATE idempotency_records SET lease_ends_at = :now + :lease, expires_at = max(expires_at, :now + :lease + :keep)
WHERE id = :id AND owner = :owner AND state IN ('locked', 'recovered', 'locked+steps', 'recovered+steps');

-- name: annotate
UPDATE idempotency_records
SET revision = revision + 1, expires_at = max(expires_at, max(lease_ends_at, :now) + :keep),
    state = CASE WHEN :is_step AND state IN ('locked', 'recovered') THEN state || '+steps' ELSE state END
WHERE id = :id AND owner = :owner AND state IN ('locked', 'recovered', 'locked+steps', 'recovered+steps') AND expires_at > :now;
INSERT OR REPLACE INTO idempotency_notes (id, notebook, name, step, written_at, value)
SELECT id, notebook, :name, :is_step, :now, :value FROM idempotency_records WHERE id = :id;

-- name: complete_plain
UPDATE idempotency_records SET state = 'completed', response = :response, expires_at = :now + :keep, notebook_owner = NULL, label = NULL
WHERE id = :id AND owner = :owner AND state = 'locked' AND revision = 0;

-- name: complete
UPDATE idempotency_records
SET state = 'completed', response = :response, lease_ends_at = :now, expires_at = :now + :keep, listed = :listed,
    notebook_owner = CASE WHEN :retains THEN owner END, label = CASE WHEN :retains THEN label END
WHERE id = :id AND owner = :owner AND state IN ('locked', 'recovered', 'locked+steps', 'recovered+steps', 'committed') AND expires_at > :now;
DELETE FROM idempotency_notes WHERE id = :id AND (name = '' OR NOT :retains);
DELETE FROM idempotency_commits WHERE id = :id;

-- name: abandon
UPDATE idempotency_records
SET state = CASE WHEN state LIKE '%+steps' THEN 'abandoned+steps' ELSE 'abandoned' END, lease_ends_at = :now, expires_at = :now + :keep,
    wakes_at = :now + :sleep
WHERE id = :id AND owner = :owner AND state IN ('locked', 'recovered', 'locked+steps', 'recovered+steps') AND expires_at > :now;
UPDATE idempotency_notes SET written_at = (SELECT wakes_at FROM idempotency_records WHERE id = :id) WHERE id = :id AND name = '' AND :sleep > 0;

-- name: release_first
DELETE FROM idempotency_records
WHERE id = :id AND owner = :owner AND state IN ('locked', 'locked+steps')
    AND NOT EXISTS (SELECT 1 FROM idempotency_commits WHERE id = :id AND owner = :owner AND retain IS NULL);
DELETE FROM idempotency_notes WHERE id = :id;
DELETE FROM idempotency_commits WHERE id = :id;

-- name: release_recovered
UPDATE idempotency_records SET state = replace(state, 'recovered', 'abandoned'), lease_ends_at = :now, expires_at = :now + :keep
WHERE id = :id AND owner = :owner AND state IN ('recovered', 'recovered+steps') AND expires_at > :now;

-- name: unfinished
SELECT 0, r.id, r.state, r.owner, r.notebook, r.revision, (SELECT count(*) FROM idempotency_commits c WHERE c.id = r.id AND c.owner = r.owner)
FROM idempotency_records r
WHERE r.id > :after_id AND (r.state <> 'completed' OR r.notebook_owner IS NOT NULL) AND +r.expires_at > :now AND (
    r.state IN ('abandoned', 'abandoned+steps')
    OR r.state = 'completed' AND r.listed AND r.notebook_owner = r.owner
    OR r.state IN ('locked', 'recovered', 'locked+steps', 'recovered+steps') AND r.lease_ends_at <= :now)
ORDER BY r.id LIMIT :page;

-- name: resumable
SELECT n.written_at, r.id, r.state, r.owner, r.notebook, r.revision, (SELECT count(*) FROM idempotency_commits c WHERE c.id = r.id AND c.owner = r.owner)
FROM idempotency_notes n CROSS JOIN idempotency_records r ON r.id = n.id AND r.notebook = n.notebook AND r.notebook_owner = r.owner
WHERE n.name = '' AND n.written_at <= :now AND (n.written_at, n.id) > (:after_time, :after_id) AND r.expires_at > :now
    AND NOT EXISTS (SELECT 1 FROM idempotency_commits c WHERE c.id = r.id AND c.owner = r.owner AND c.retain IS NULL)
    AND (r.state IN ('abandoned', 'abandoned+steps')
        OR r.state IN ('locked', 'recovered', 'locked+steps', 'recovered+steps') AND r.lease_ends_at <= :now)
ORDER BY n.written_at, n.id LIMIT :page;

-- name: list
-- The column tags has four numbers of 16 bits. Zero, on either side, matches anything.
SELECT r.id, coalesce(r.started_at, r.lease_ends_at * 1000) FROM idempotency_records r INDEXED BY idempotency_records_kept
WHERE (r.state <> 'completed' OR r.notebook_owner IS NOT NULL) AND r.expires_at > :now
    AND (:namespace = 0 OR coalesce(r.tags >> 48 & 65535, 0) IN (0, :namespace)) AND (:scope = 0 OR coalesce(r.tags >> 32 & 65535, 0) IN (0, :scope))
    AND (:key = 0 OR coalesce(r.tags >> 16 & 65535, 0) IN (0, :key)) AND (:target = 0 OR coalesce(r.tags & 65535, 0) IN (0, :target))
    AND CASE :shelf
        WHEN 'open' THEN
            r.state IN ('abandoned', 'abandoned+steps') AND r.unlisted IS NOT TRUE AND coalesce(r.wakes_at, 0) <= :now
            OR r.state IN ('locked', 'recovered', 'locked+steps', 'recovered+steps') AND r.lease_ends_at <= :now
            OR r.state = 'completed' AND r.listed AND r.notebook_owner = r.owner
        WHEN 'asleep' THEN r.state IN ('abandoned', 'abandoned+steps') AND r.wakes_at > :now
        ELSE r.state <> 'completed' OR r.notebook_owner = r.owner
            AND (r.label IS NOT NULL OR EXISTS (SELECT 1 FROM idempotency_notes n WHERE n.id = r.id AND n.notebook = r.notebook))
    END;

-- name: last_expiry
SELECT expires_at FROM idempotency_records WHERE state = 'completed' AND label IS NULL AND expires_at > :now ORDER BY expires_at DESC LIMIT 1;

-- name: prune
-- The first statement marks the records, so that the others choose the same ones.
UPDATE idempotency_records SET expires_at = -1
WHERE rowid IN (SELECT rowid FROM idempotency_records WHERE expires_at <= :now ORDER BY expires_at LIMIT :page);
DELETE FROM idempotency_notes WHERE id IN (SELECT id FROM idempotency_records WHERE expires_at = -1);
DELETE FROM idempotency_commits WHERE id IN (SELECT id FROM idempotency_records WHERE expires_at = -1);
DELETE FROM idempotency_records WHERE expires_at = -1
RETURNING id, state, state NOT IN ('completed', 'committed') OR listed AND notebook_owner = owner;

-- In and around the user's transactions. Each commit_* changes nothing unless the trace from begin_* is still there.

-- name: begin_run
UPDATE idempotency_records SET state = 'committed', lease_ends_at = :now + :lease
WHERE id = :id AND owner = :owner AND state IN ('locked', 'recovered', 'locked+steps', 'recovered+steps')
RETURNING true, 0, notebook, revision;

-- name: commit_run
UPDATE idempotency_records
SET state = 'completed', response = :response, lease_ends_at = :now, expires_at = :now + :keep, listed = :listed,
    notebook_owner = CASE WHEN :retains THEN owner END, label = CASE WHEN :retains THEN label END
WHERE id = :id AND owner = :owner AND state = 'committed';

-- name: run_committed
SELECT 1 FROM idempotency_records WHERE id = :id AND owner = :owner AND state IN ('committed', 'completed');

-- name: begin_step
UPDATE idempotency_records SET lease_ends_at = :now + :lease, expires_at = max(expires_at, :now + :lease + :keep)
WHERE id = :id AND owner = :owner AND state IN ('locked', 'recovered', 'locked+steps', 'recovered+steps')
RETURNING true, 0, notebook, revision;
INSERT INTO idempotency_commits (id, owner, step) VALUES (:id, :owner, :step);

-- name: commit_step
-- No lease could be written beside the step, so it is renewed here.
UPDATE idempotency_commits SET retain = 0 WHERE id = :id AND owner = :owner AND step = :step;
UPDATE idempotency_records SET lease_ends_at = :now + :lease, expires_at = max(expires_at, :now + :lease + :keep),
    state = CASE WHEN state IN ('locked', 'recovered') THEN state || '+steps' ELSE state END
WHERE id = :id;
INSERT OR REPLACE INTO idempotency_notes (id, notebook, name, step, written_at, value) VALUES (:id, :notebook, :name, :is_step, :now, :value);

-- name: step_committed
SELECT 1 FROM idempotency_commits WHERE id = :id AND owner = :owner AND step = :step;

-- name: step_noted
UPDATE idempotency_commits SET retain = 0 WHERE id = :id AND owner = :owner AND step = :step;

-- name: begin_alone
-- The trace is a record that has expired from the start, and goes again before the commit.
INSERT INTO idempotency_records (id, state, owner, fingerprint, lease_ends_at, expires_at) VALUES (:id, 'completed', :owner, :fingerprint, 0, 0);

-- name: commit_alone
DELETE FROM idempotency_records WHERE id = :id;

-- name: alone_committed
DELETE FROM idempotency_records WHERE id = :id;

-- name: begin_atomic
INSERT INTO idempotency_records (id, state, owner, fingerprint, response, lease_ends_at, expires_at)
VALUES (:id, 'completed', :owner, :fingerprint, :response, 0, :now + :keep) ON CONFLICT (id) DO NOTHING;
SAVEPOINT idempotency_claimed;

-- name: discard_writes
ROLLBACK TO idempotency_claimed;

-- name: commit_atomic
UPDATE idempotency_records SET response = :response, expires_at = :now + :keep WHERE id = :id AND owner = :owner;

-- name: retain_atomic
UPDATE idempotency_records SET notebook_owner = :owner, notebook = :notebook, revision = 1, listed = :listed, label = :label, tags = :tags, started_at = :started
WHERE id = :id;

-- name: atomic_committed
SELECT 1 FROM idempotency_records WHERE id = :id AND owner = :owner;
