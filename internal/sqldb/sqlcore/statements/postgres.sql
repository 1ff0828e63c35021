-- The store's statements for PostgreSQL. Times are Unix milliseconds.
--
-- To try one in psql, set its variables first, as in \set id '''0123...'''. The clock is
--   \set now '(date_part(''epoch'', statement_timestamp()) * 1000)::bigint'
--
-- An operation has two advisory locks: a hash of its ID, and that hash with its last bit flipped. The operation's own
-- transaction holds the first exclusively, and the transactions of its steps share the second. Both end with the transaction.
--
-- Where a statement names its record, it has expires_at - :now > 0, so that no statistics can make it search by expiry.
-- Each transaction that writes calls idempotency_store_durable(), which is always true, or else only tidies.

-- name: check
SELECT idempotency_store_durable();
EXPLAIN INSERT INTO idempotency_records (id, tags) VALUES ('', 0) ON CONFLICT (id) DO UPDATE SET state = excluded.state;
EXPLAIN INSERT INTO idempotency_notes (id) VALUES ('') ON CONFLICT (id, notebook, name) DO UPDATE SET value = excluded.value;
EXPLAIN INSERT INTO idempotency_commits (id) VALUES ('') ON CONFLICT (id, owner, step) DO UPDATE SET retain = excluded.retain;
EXPLAIN WITH notes AS (DELETE FROM idempotency_notes), commits AS (DELETE FROM idempotency_commits) DELETE FROM idempotency_records;

-- name: peek
SELECT state, owner, fingerprint, response, lease_ends_at, expires_at, :now FROM idempotency_records WHERE id = :id;

-- name: claim
-- Returns the record, and makes it if there is none. It never waits for a row that someone has locked.
WITH found AS (
    SELECT state, owner, fingerprint, response, lease_ends_at, expires_at FROM idempotency_records WHERE id = :id
), added AS (
    INSERT INTO idempotency_records (id, state, owner, fingerprint, lease_ends_at, expires_at, notebook_owner, notebook, revision, label, tags, started_at)
    SELECT :id::text, 'locked', :owner::bytea, :fingerprint::bytea, :now + :lease, :now + :lease + :keep, :owner::bytea, :notebook::bigint, 0, :label::bytea,
        :tags::bigint, :started::bigint
    WHERE NOT EXISTS (SELECT FROM found) AND idempotency_store_durable()
        AND pg_try_advisory_xact_lock_shared(hashtextextended(:id, 'idempotency_records'::regclass::oid::bigint))
    ON CONFLICT (id) DO NOTHING
    RETURNING state, owner, fingerprint, response, lease_ends_at, expires_at
)
SELECT *, :now FROM (TABLE found UNION ALL TABLE added) r;

-- name: claim_resumable
-- The same for a function, which has a note without a name until it is completed.
WITH found AS (
    SELECT state, owner, fingerprint, response, lease_ends_at, expires_at FROM idempotency_records WHERE id = :id
), added AS (
    INSERT INTO idempotency_records (id, state, owner, fingerprint, lease_ends_at, expires_at, notebook_owner, notebook, revision, label, tags, started_at)
    SELECT :id::text, 'locked', :owner::bytea, :fingerprint::bytea, :now + :lease, :now + :lease + :keep, :owner::bytea, :notebook::bigint, 1, :label::bytea,
        :tags::bigint, :started::bigint
    WHERE NOT EXISTS (SELECT FROM found) AND idempotency_store_durable()
        AND pg_try_advisory_xact_lock_shared(hashtextextended(:id, 'idempotency_records'::regclass::oid::bigint))
    ON CONFLICT (id) DO NOTHING
    RETURNING state, owner, fingerprint, response, lease_ends_at, expires_at
), marked AS (
    INSERT INTO idempotency_notes (id, notebook, name, step, written_at) SELECT :id::text, :notebook::bigint, '', false, :now FROM added
)
SELECT *, :now FROM (TABLE found UNION ALL TABLE added) r;

-- name: insert
INSERT INTO idempotency_records (id, state, owner, fingerprint, response, lease_ends_at, expires_at, notebook_owner, notebook, revision, listed, label, tags, started_at)
SELECT :id::text, :state::text, :owner::bytea, :fingerprint::bytea, :response::bytea, :now + :lease, :now + :lease + :keep,
    :owner::bytea, :notebook::bigint, :resumable::boolean::int, :listed::boolean, :label::bytea, :tags::bigint, :started::bigint
WHERE pg_try_advisory_xact_lock_shared(hashtextextended(:id, 'idempotency_records'::regclass::oid::bigint)) AND idempotency_store_durable()
ON CONFLICT (id) DO NOTHING;

-- name: mark_resumable
-- Follows insert.
INSERT INTO idempotency_notes (id, notebook, name, step, written_at)
SELECT id, notebook, '', false, :now FROM idempotency_records WHERE id = :id AND notebook = :notebook;

-- name: read
-- Returns a row for each note, or one if there is none. Only the first has the response and the label.
SELECT r.state, r.owner, r.fingerprint, CASE WHEN row_number() OVER () = 1 THEN r.response END, r.lease_ends_at, r.expires_at, :now,
    r.notebook_owner = r.owner, r.notebook, r.revision, r.listed, CASE WHEN row_number() OVER () = 1 THEN r.label END, c.steps, c.strays, r.wakes_at,
    n.name, n.step, n.written_at, n.value
FROM idempotency_records r
CROSS JOIN (
    SELECT count(*) AS steps, count(*) FILTER (WHERE c.retain IS NULL OR c.step = 0) AS strays
    FROM idempotency_commits c JOIN idempotency_records r USING (id, owner) WHERE id = :id
) c
LEFT JOIN idempotency_notes n ON :with_notes::boolean AND n.id = r.id AND n.notebook = r.notebook AND r.notebook_owner = r.owner AND n.name <> ''
WHERE r.id = :id;

-- name: in_transaction
-- Looks for the advisory locks without taking them, so that two who look never see each other.
SELECT 1 FROM pg_locks
WHERE locktype = 'advisory' AND objsubid = 1 AND granted AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
    AND (classid::bigint << 32 | objid::bigint) # (mode = 'ShareLock')::int = hashtextextended(:id, 'idempotency_records'::regclass::oid::bigint);

-- name: lock
-- Keeps everyone else from the record, and its transactions from beginning. It finds nothing if it would have to wait.
SELECT 1 FROM idempotency_records
WHERE id = :id AND idempotency_store_durable()
    AND pg_try_advisory_xact_lock_shared(hashtextextended(:id, 'idempotency_records'::regclass::oid::bigint))
    AND pg_try_advisory_xact_lock(hashtextextended(:id, 'idempotency_records'::regclass::oid::bigint) # 1)
FOR UPDATE SKIP LOCKED;

-- name: rewrite
-- A takeover or an amendment, after lock. The record gets a new owner.
UPDATE idempotency_records
SET state = :state, owner = :owner, response = :response, lease_ends_at = :now + :lease, expires_at = :now + :lease + :keep,
    notebook_owner = :owner, notebook = :notebook, revision = coalesce(revision, 0) + 1, listed = :listed, label = :label,
    unlisted = :unlisted, wakes_at = NULL
WHERE id = :id;
UPDATE idempotency_notes SET written_at = :now WHERE id = :id AND notebook = :notebook AND name = '' AND written_at > :now;
DELETE FROM idempotency_commits WHERE id = :id;

-- name: delete
-- After lock.
DELETE FROM idempotency_records WHERE id = :id;
DELETE FROM idempotency_notes WHERE id = :id;
DELETE FROM idempotency_commits WHERE id = :id;

-- name: put_note
INSERT INTO idempotency_notes (id, notebook, name, step, written_at, value) VALUES (:id, :notebook, :name, :is_step, :now, :value)
ON CONFLICT (id, notebook, name) DO UPDATE SET step = excluded.step, written_at = excluded.written_at, value = excluded.value;

-- name: tidy
-- Deletes what a completed operation does not keep.
WITH commits AS (DELETE FROM idempotency_commits WHERE id = :id AND owner = :owner)
DELETE FROM idempotency_notes WHERE id = :id AND notebook = :notebook AND (name = '' OR NOT (SELECT :retains::boolean));

-- name: renew
UPDATE idempotency_records SET lease_ends_at = :now + :lease, expires_at = :now + :lease + :keep
WHERE id = :id AND owner = :owner AND state IN ('locked', 'recovered', 'locked+steps', 'recovered+steps') AND expires_at - :now > 0
    AND idempotency_store_durable();

-- name: extend
-- Renews a lease for which a transaction has stood in, however long ago it ended.
UPDATE idempotency_records SET lease_ends_at = :now + :lease, expires_at = greatest(expires_at, :now + :lease + :keep)
WHERE id = :id AND owner = :owner AND state IN ('locked', 'recovered', 'locked+steps', 'recovered+steps') AND idempotency_store_durable();

-- name: annotate
-- Leaving the lease and, mostly, the expiry alone lets PostgreSQL change the record without its indexes.
WITH held AS (
    UPDATE idempotency_records
    SET revision = revision + 1, expires_at = greatest(expires_at, greatest(lease_ends_at, :now) + :keep),
        state = CASE WHEN :is_step::boolean AND state IN ('locked', 'recovered') THEN state || '+steps' ELSE state END
    WHERE id = :id AND owner = :owner AND state IN ('locked', 'recovered', 'locked+steps', 'recovered+steps') AND expires_at - :now > 0
        AND idempotency_store_durable()
    RETURNING id, notebook
)
INSERT INTO idempotency_notes (id, notebook, name, step, written_at, value)
SELECT id, notebook, :name::text, :is_step::boolean, :now, :value::bytea FROM held
ON CONFLICT (id, notebook, name) DO UPDATE SET step = excluded.step, written_at = excluded.written_at, value = excluded.value
RETURNING id;

-- name: complete_plain
-- A quicker complete, for an operation without notes.
UPDATE idempotency_records SET state = 'completed', response = :response, expires_at = :now + :keep, notebook_owner = NULL, label = NULL
WHERE id = :id AND owner = :owner AND state = 'locked' AND revision = 0 AND idempotency_store_durable();

-- name: complete
-- The subquery hides :retains from the planner, which would otherwise plan each call anew. So does that of tidy.
WITH done AS (
    UPDATE idempotency_records
    SET state = 'completed', response = :response, lease_ends_at = :now, expires_at = :now + :keep, listed = :listed,
        notebook_owner = CASE WHEN :retains::boolean THEN owner END, label = CASE WHEN :retains::boolean THEN label END
    WHERE id = :id AND owner = :owner AND state IN ('locked', 'recovered', 'locked+steps', 'recovered+steps', 'committed') AND expires_at - :now > 0
        AND idempotency_store_durable()
    RETURNING id
), notes AS (
    DELETE FROM idempotency_notes WHERE id = (SELECT id FROM done) AND (name = '' OR NOT (SELECT :retains::boolean))
), commits AS (
    DELETE FROM idempotency_commits WHERE id = (SELECT id FROM done)
)
SELECT id FROM done;

-- name: abandon
-- The time of a function's nameless note is when it is due.
WITH held AS (
    UPDATE idempotency_records
    SET state = CASE WHEN state LIKE '%+steps' THEN 'abandoned+steps' ELSE 'abandoned' END, lease_ends_at = :now, expires_at = :now + :keep,
        wakes_at = :now + :sleep::bigint
    WHERE id = :id AND owner = :owner AND state IN ('locked', 'recovered', 'locked+steps', 'recovered+steps') AND expires_at - :now > 0
        AND idempotency_store_durable()
    RETURNING id, notebook, wakes_at
), due AS (
    UPDATE idempotency_notes n SET written_at = held.wakes_at FROM held WHERE n.id = held.id AND n.notebook = held.notebook AND n.name = '' AND :sleep::bigint > 0
)
SELECT id FROM held;

-- name: release_first
-- A step that has committed by itself keeps the record.
WITH gone AS (
    DELETE FROM idempotency_records
    WHERE id = :id AND owner = :owner AND state IN ('locked', 'locked+steps') AND idempotency_store_durable()
        AND NOT EXISTS (SELECT FROM idempotency_commits WHERE id = :id AND owner = :owner AND retain IS NULL)
    RETURNING id
), notes AS (
    DELETE FROM idempotency_notes WHERE id = (SELECT id FROM gone)
), commits AS (
    DELETE FROM idempotency_commits WHERE id = (SELECT id FROM gone)
)
SELECT id FROM gone;

-- name: release_recovered
UPDATE idempotency_records SET state = replace(state, 'recovered', 'abandoned'), lease_ends_at = :now, expires_at = :now + :keep
WHERE id = :id AND owner = :owner AND state IN ('recovered', 'recovered+steps') AND expires_at - :now > 0
    AND idempotency_store_durable();

-- name: unfinished
-- A page of what is abandoned or listed. An open transaction stands in for the lease.
SELECT 0::bigint, r.id, r.state, r.owner, r.notebook, r.revision, (SELECT count(*) FROM idempotency_commits c WHERE c.id = r.id AND c.owner = r.owner)
FROM idempotency_records r
WHERE r.id > :after_id AND r.notebook_owner IS NOT NULL AND r.expires_at > :now AND (
    r.state IN ('abandoned', 'abandoned+steps')
    OR r.state = 'completed' AND r.listed AND r.notebook_owner = r.owner
    OR r.state IN ('locked', 'recovered', 'locked+steps', 'recovered+steps') AND r.lease_ends_at <= :now
        AND hashtextextended(r.id, 'idempotency_records'::regclass::oid::bigint) NOT IN (
            SELECT (classid::bigint << 32 | objid::bigint) # (mode = 'ShareLock')::int FROM pg_locks
            WHERE locktype = 'advisory' AND database = (SELECT oid FROM pg_database WHERE datname = current_database())))
ORDER BY r.id LIMIT :page;

-- name: resumable
-- A page of the abandoned functions that a run may take over.
SELECT n.written_at, r.id, r.state, r.owner, r.notebook, r.revision, (SELECT count(*) FROM idempotency_commits c WHERE c.id = r.id AND c.owner = r.owner)
FROM idempotency_notes n JOIN idempotency_records r ON r.id = n.id AND r.notebook = n.notebook AND r.notebook_owner = r.owner
WHERE n.name = '' AND n.written_at > 0 AND n.written_at <= :now AND (n.written_at, n.id) > (:after_time::bigint, :after_id::text) AND r.expires_at > :now
    AND NOT EXISTS (SELECT FROM idempotency_commits c WHERE c.id = r.id AND c.owner = r.owner AND (c.retain IS NULL OR c.step = 0))
    AND (r.state IN ('abandoned', 'abandoned+steps')
        OR r.state IN ('locked', 'recovered', 'locked+steps', 'recovered+steps') AND r.lease_ends_at <= :now
            AND hashtextextended(r.id, 'idempotency_records'::regclass::oid::bigint) NOT IN (
                SELECT (classid::bigint << 32 | objid::bigint) # (mode = 'ShareLock')::int FROM pg_locks
                WHERE locktype = 'advisory' AND database = (SELECT oid FROM pg_database WHERE datname = current_database())))
ORDER BY n.written_at, n.id LIMIT :page;

-- name: list
-- The column tags has four numbers of 16 bits. Zero, on either side, matches anything.
SELECT r.id, coalesce(r.started_at, r.lease_ends_at * 1000) FROM idempotency_records r
WHERE r.notebook_owner IS NOT NULL AND r.expires_at > :now
    AND (:namespace = 0 OR coalesce(r.tags >> 48 & 65535, 0) IN (0, :namespace)) AND (:scope = 0 OR coalesce(r.tags >> 32 & 65535, 0) IN (0, :scope))
    AND (:key = 0 OR coalesce(r.tags >> 16 & 65535, 0) IN (0, :key)) AND (:target = 0 OR coalesce(r.tags & 65535, 0) IN (0, :target))
    AND CASE :shelf::text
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
-- Returns whether each record was unsettled. Deleting by row address leaves the planner no way to scan the table.
WITH gone AS (
    DELETE FROM idempotency_records
    WHERE ctid = ANY (ARRAY (SELECT ctid FROM idempotency_records WHERE expires_at <= :now ORDER BY expires_at LIMIT :page FOR UPDATE SKIP LOCKED))
    RETURNING id, state, state NOT IN ('completed', 'committed') OR listed AND notebook_owner = owner AS unsettled
), notes AS (
    DELETE FROM idempotency_notes WHERE id = ANY (ARRAY (SELECT id FROM gone))
), commits AS (
    DELETE FROM idempotency_commits WHERE id = ANY (ARRAY (SELECT id FROM gone))
)
SELECT id, state, unsettled FROM gone;

-- The rest is in and around the user's transactions: those of a run, of a step, and of a run without a record.
--
-- begin_* returns whether the claim holds its lock, the transaction's ID, the record's notebook and revision, and whether mark_steps is due.
--   It leaves a trace, by which *_committed can tell afterwards that the user's code has called Commit.
-- commit_* divides by zero unless it is still in that transaction.
--
-- At SERIALIZABLE a read would make unrelated keys conflict, so the scripts for it find their rows with ON CONFLICT, which reads nothing.

-- name: begin_run
UPDATE idempotency_records SET state = 'committed', lease_ends_at = :now + :lease
WHERE id = :id AND owner = :owner AND state IN ('locked', 'recovered', 'locked+steps', 'recovered+steps') AND idempotency_store_durable()
    AND pg_advisory_xact_lock(hashtextextended(:id, 'idempotency_records'::regclass::oid::bigint)) IS NOT NULL
RETURNING true, txid_current(), notebook, revision;

-- name: begin_run_serializable
INSERT INTO idempotency_records AS r (id, state, owner, fingerprint, lease_ends_at, expires_at)
SELECT :id::text, 'abandoned', '', '', 0, 0 WHERE pg_advisory_xact_lock(hashtextextended(:id, 'idempotency_records'::regclass::oid::bigint)) IS NOT NULL
ON CONFLICT (id) DO UPDATE SET state = 'committed', lease_ends_at = :now + :lease
WHERE r.owner = :owner AND r.state IN ('locked', 'recovered', 'locked+steps', 'recovered+steps') AND idempotency_store_durable()
RETURNING state = 'committed', txid_current(), notebook, revision;

-- name: commit_run
UPDATE idempotency_records
SET state = 'completed', response = :response, lease_ends_at = :now, expires_at = :now + :keep, listed = :listed,
    notebook_owner = CASE WHEN :retains::boolean THEN owner END, label = CASE WHEN :retains::boolean THEN label END
WHERE 1 / (txid_current() = :txid)::int = 1 AND id = :id AND idempotency_store_durable();

-- name: commit_run_serializable
INSERT INTO idempotency_records AS r (id, state, owner, fingerprint, lease_ends_at, expires_at)
SELECT :id::text, 'abandoned', '', '', 0, 0 WHERE 1 / (txid_current() = :txid)::int = 1 AND idempotency_store_durable()
ON CONFLICT (id) DO UPDATE SET state = 'completed', response = :response, lease_ends_at = :now, expires_at = :now + :keep, listed = :listed,
    notebook_owner = CASE WHEN :retains::boolean THEN r.owner END, label = CASE WHEN :retains::boolean THEN r.label END;

-- name: run_committed
SELECT 1 FROM idempotency_records WHERE id = :id AND owner = :owner AND state IN ('committed', 'completed');

-- name: begin_step
-- KEY SHARE keeps a takeover out, and lets renewals and the notes of other steps through.
WITH held AS (
    SELECT state, notebook FROM idempotency_records
    WHERE id = :id AND owner = :owner AND state IN ('locked', 'recovered', 'locked+steps', 'recovered+steps') AND idempotency_store_durable()
        AND pg_advisory_xact_lock_shared(hashtextextended(:id, 'idempotency_records'::regclass::oid::bigint) # 1) IS NOT NULL
    FOR KEY SHARE
), trace AS (
    INSERT INTO idempotency_commits (id, owner, step) VALUES (:id, :owner, :step)
)
SELECT true, txid_current(), notebook, 0, state NOT LIKE '%+steps' FROM held;

-- name: begin_step_serializable
-- It sees the record without reading it, and lets go of it again. From then on the advisory lock keeps a takeover out.
INSERT INTO idempotency_commits (id, owner, step)
SELECT :id::text, :owner::bytea, :step::bigint FROM pg_advisory_xact_lock_shared(hashtextextended(:id, 'idempotency_records'::regclass::oid::bigint) # 1)
WHERE idempotency_store_durable();
SAVEPOINT idempotency;
INSERT INTO idempotency_records AS r (id, state, owner, fingerprint, lease_ends_at, expires_at) VALUES (:id, 'abandoned', '', '', 0, 0)
ON CONFLICT (id) DO UPDATE SET state = r.state
RETURNING owner = :owner AND state IN ('locked', 'recovered', 'locked+steps', 'recovered+steps'), txid_current(), notebook, revision, state NOT LIKE '%+steps';
ROLLBACK TO idempotency;
RELEASE idempotency;

-- name: commit_step
WITH note AS (
    INSERT INTO idempotency_notes (id, notebook, name, step, written_at, value) VALUES (:id, :notebook, :name, :is_step, :now, :value)
    ON CONFLICT (id, notebook, name) DO UPDATE SET step = excluded.step, written_at = excluded.written_at, value = excluded.value
)
INSERT INTO idempotency_commits (id, owner, step, retain) SELECT :id::text, :owner::bytea, :step::bigint, 0 WHERE 1 / (txid_current() = :txid)::int = 1 AND idempotency_store_durable()
ON CONFLICT (id, owner, step) DO UPDATE SET retain = 0
RETURNING id;

-- name: mark_steps
-- Follows the commit_step of an atomic step, which has had no note before.
UPDATE idempotency_records SET state = state || '+steps' WHERE id = :id AND owner = :owner AND state IN ('locked', 'recovered');

-- name: step_committed
SELECT 1 FROM idempotency_commits WHERE id = :id AND owner = :owner AND step = :step;

-- name: step_noted
-- The result of a step that had committed by itself has been stored.
UPDATE idempotency_commits SET retain = 0 WHERE id = :id AND owner = :owner AND step = :step AND idempotency_store_durable();

-- name: begin_alone
SELECT true, txid_current();

-- name: commit_alone
SELECT 1 / (txid_current() = :txid)::int;

-- name: alone_committed
SELECT 1 WHERE txid_status(:txid) = 'committed';

-- name: begin_atomic
-- The record expires a thousandth late, so that commit_atomic need not touch an index.
INSERT INTO idempotency_records (id, state, owner, fingerprint, response, lease_ends_at, expires_at, notebook_owner)
SELECT :id::text, 'completed', :owner::bytea, :fingerprint::bytea, :response::bytea, 0, :now + :keep::bigint + :keep::bigint / 1000, NULL
WHERE pg_try_advisory_xact_lock(hashtextextended(:id, 'idempotency_records'::regclass::oid::bigint)) AND idempotency_store_durable()
ON CONFLICT (id) DO NOTHING;
SAVEPOINT idempotency_claimed;

-- name: discard_writes
ROLLBACK TO idempotency_claimed;

-- name: commit_atomic
UPDATE idempotency_records
SET response = :response, expires_at = CASE WHEN expires_at - :now - :keep::bigint BETWEEN 0 AND :keep::bigint / 1000 THEN expires_at ELSE :now + :keep::bigint END
WHERE id = :id AND owner = :owner AND idempotency_store_durable();

-- name: commit_atomic_serializable
-- It divides by zero unless the claim's own record is there.
INSERT INTO idempotency_records AS r (id, state, owner, fingerprint, lease_ends_at, expires_at) VALUES (:id, 'abandoned', '', '', 0, :now + :keep)
ON CONFLICT (id) DO UPDATE SET response = :response,
    expires_at = CASE WHEN r.expires_at - excluded.expires_at BETWEEN 0 AND :keep::bigint / 1000 THEN r.expires_at ELSE excluded.expires_at END
RETURNING 1 / (owner = :owner)::int, idempotency_store_durable();

-- name: retain_atomic
UPDATE idempotency_records SET notebook_owner = :owner, notebook = :notebook, revision = 1, listed = :listed, label = :label, tags = :tags, started_at = :started
WHERE id = :id;

-- name: atomic_committed
SELECT 1 FROM idempotency_records WHERE id = :id AND owner = :owner;
