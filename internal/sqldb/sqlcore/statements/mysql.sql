-- The store's statements for MySQL and MariaDB. postgres.sql says more about each script, and ../../mysql.go what they rely on.
-- If the first statement of a script finds or changes no row, the rest is skipped. Times are Unix milliseconds, and :now is
--   (TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(3)) DIV 1000)
--
-- The transaction of a run or a step has a new row in idempotency_commits, which is locked until it ends. Others find that
-- out with NOWAIT, and delete only the rows that they need not wait for. FORCE INDEX keeps a small table from being scanned and locked.
-- A run's transaction also has a named lock, which belongs to the connection. ../../mysql_tx.go releases it when the transaction has ended.

-- name: check
SELECT writes, tags, kept FROM idempotency_records FORCE INDEX (PRIMARY) LIMIT 0;
SELECT due_at, value FROM idempotency_notes FORCE INDEX (PRIMARY) LIMIT 0;
SELECT retain FROM idempotency_commits FORCE INDEX (PRIMARY) LIMIT 0;

-- name: peek
SELECT state, owner, fingerprint, response, lease_ends_at, expires_at, :now FROM idempotency_records WHERE id = :id;

-- name: insert
-- The named lock shows an atomic run, for whose record the INSERT would wait.
INSERT INTO idempotency_records (id, state, owner, fingerprint, response, lease_ends_at, expires_at, notebook_owner, notebook, revision, listed, label, tags, started_at)
SELECT :id, :state, :owner, :fingerprint, :response, :now + :lease, :now + :lease + :keep, :owner, :notebook, :resumable, :listed, :label, :tags, :started
FROM DUAL WHERE :replaces OR IS_FREE_LOCK(SHA2(CONCAT(DATABASE(), '.', HEX(:id)), 256));

-- name: mark_resumable
INSERT INTO idempotency_notes (id, notebook, name, step, written_at) VALUES (:id, :notebook, '', false, :now);

-- name: read
-- Returns the record, and then a row for each note. A run that has called Commit itself has left only its trace.
SELECT IF(state <> 'completed' AND EXISTS (SELECT 1 FROM idempotency_commits c WHERE c.id = r.id AND c.owner = r.owner AND c.step = 0 AND c.retain = 0), 'committed', state),
    owner, fingerprint, response, lease_ends_at, expires_at, :now, notebook_owner = owner, notebook, revision, listed, label,
    (SELECT count(*) FROM idempotency_commits c WHERE c.id = r.id AND c.owner = r.owner),
    (SELECT count(*) FROM idempotency_commits c WHERE c.id = r.id AND c.owner = r.owner AND c.retain IS NULL),
    wakes_at, NULL, NULL, NULL, NULL
FROM idempotency_records r WHERE id = :id
UNION ALL
SELECT NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, n.name, n.step, n.written_at, n.value
FROM idempotency_records r JOIN idempotency_notes n ON n.id = r.id AND n.notebook = r.notebook AND r.notebook_owner = r.owner AND n.name <> ''
WHERE r.id = :id AND :with_notes;

-- name: no_transaction
-- Its locks are shared, so that two who look never see each other. MariaDB reads the first comment, and MySQL the second.
SELECT count(*) FROM idempotency_commits FORCE INDEX (PRIMARY) WHERE id = :id HAVING IS_FREE_LOCK(SHA2(CONCAT(DATABASE(), '.', HEX(:id)), 256))
/*M! LOCK IN SHARE MODE */ /*!80000 FOR SHARE */ NOWAIT;

-- name: lock
SELECT 1 FROM idempotency_records r LEFT JOIN idempotency_commits c FORCE INDEX (PRIMARY) ON c.id = r.id WHERE r.id = :id FOR UPDATE NOWAIT;

-- name: rewrite
UPDATE idempotency_records
SET writes = writes + 1, state = :state, owner = :owner, response = :response, lease_ends_at = :now + :lease, expires_at = :now + :lease + :keep,
    notebook_owner = :owner, notebook = :notebook, revision = coalesce(revision, 0) + 1, listed = :listed, label = :label,
    unlisted = :unlisted, wakes_at = NULL
WHERE id = :id;
UPDATE idempotency_notes FORCE INDEX (PRIMARY) SET written_at = :now WHERE id = :id AND notebook = :notebook AND name = '' AND written_at > :now;
DELETE c FROM (SELECT id, owner, step FROM idempotency_commits WHERE id = :id FOR UPDATE SKIP LOCKED) ended
STRAIGHT_JOIN idempotency_commits c FORCE INDEX (PRIMARY) ON c.id = ended.id AND c.owner = ended.owner AND c.step = ended.step;

-- name: delete
DELETE FROM idempotency_records WHERE id = :id;
DELETE n FROM idempotency_notes n FORCE INDEX (PRIMARY) WHERE n.id = :id;
DELETE c FROM (SELECT id, owner, step FROM idempotency_commits WHERE id = :id FOR UPDATE SKIP LOCKED) ended
STRAIGHT_JOIN idempotency_commits c FORCE INDEX (PRIMARY) ON c.id = ended.id AND c.owner = ended.owner AND c.step = ended.step;

-- name: put_note
INSERT INTO idempotency_notes (id, notebook, name, step, written_at, value) VALUES (:id, :notebook, :name, :is_step, :now, :value)
ON DUPLICATE KEY UPDATE step = VALUES(step), written_at = VALUES(written_at), value = VALUES(value);

-- name: tidy
SELECT 1;
DELETE n FROM idempotency_notes n FORCE INDEX (PRIMARY) WHERE n.id = :id AND n.notebook = :notebook AND (n.name = '' OR NOT :retains);
DELETE c FROM (SELECT id, owner, step FROM idempotency_commits WHERE id = :id AND owner = :owner FOR UPDATE SKIP LOCKED) ended
STRAIGHT_JOIN idempotency_commits c FORCE INDEX (PRIMARY) ON c.id = ended.id AND c.owner = ended.owner AND c.step = ended.step;

-- name: renew
UPDATE idempotency_records SET writes = writes + 1, lease_ends_at = :now + :lease, expires_at = :now + :lease + :keep
WHERE id = :id AND owner = :owner AND state IN ('locked', 'recovered', 'locked+steps', 'recovered+steps') AND expires_at > :now;

-- name: extend
UPDATE idempotency_records SET writes = writes + 1, lease_ends_at = :now + :lease, expires_at = GREATEST(expires_at, :now + :lease + :keep)
WHERE id = :id AND owner = :owner AND state IN ('locked', 'recovered', 'locked+steps', 'recovered+steps');

-- name: annotate
UPDATE idempotency_records
SET revision = revision + 1, expires_at = GREATEST(expires_at, GREATEST(lease_ends_at, :now) + :keep),
    state = CASE WHEN :is_step AND state IN ('locked', 'recovered') THEN CONCAT(state, '+steps') ELSE state END
WHERE id = :id AND owner = :owner AND state IN ('locked', 'recovered', 'locked+steps', 'recovered+steps') AND expires_at > :now;
INSERT INTO idempotency_notes (id, notebook, name, step, written_at, value)
VALUES (:id, (SELECT notebook FROM idempotency_records WHERE id = :id), :name, :is_step, :now, :value)
ON DUPLICATE KEY UPDATE step = VALUES(step), written_at = VALUES(written_at), value = VALUES(value);

-- name: complete_plain
UPDATE idempotency_records SET state = 'completed', response = :response, expires_at = :now + :keep, notebook_owner = NULL, label = NULL
WHERE id = :id AND owner = :owner AND state = 'locked' AND revision = 0;

-- name: complete
UPDATE idempotency_records
SET state = 'completed', response = :response, lease_ends_at = :now, expires_at = :now + :keep, listed = :listed,
    notebook_owner = CASE WHEN :retains THEN owner END, label = CASE WHEN :retains THEN label END
WHERE id = :id AND owner = :owner AND state IN ('locked', 'recovered', 'locked+steps', 'recovered+steps', 'committed') AND expires_at > :now;
DELETE n FROM idempotency_notes n FORCE INDEX (PRIMARY) WHERE n.id = :id AND (n.name = '' OR NOT :retains);
DELETE c FROM (SELECT id, owner, step FROM idempotency_commits WHERE id = :id FOR UPDATE SKIP LOCKED) ended
STRAIGHT_JOIN idempotency_commits c FORCE INDEX (PRIMARY) ON c.id = ended.id AND c.owner = ended.owner AND c.step = ended.step;

-- name: abandon
UPDATE idempotency_records
SET state = CASE WHEN state LIKE '%+steps' THEN 'abandoned+steps' ELSE 'abandoned' END, lease_ends_at = :now, expires_at = :now + :keep,
    wakes_at = :now + :sleep
WHERE id = :id AND owner = :owner AND state IN ('locked', 'recovered', 'locked+steps', 'recovered+steps') AND expires_at > :now;
UPDATE idempotency_records r STRAIGHT_JOIN idempotency_notes n FORCE INDEX (PRIMARY) ON n.id = r.id AND n.notebook = r.notebook AND n.name = ''
SET n.written_at = r.wakes_at WHERE r.id = :id AND :sleep > 0;

-- name: release_first
SELECT 1 FROM idempotency_records
WHERE id = :id AND owner = :owner AND state IN ('locked', 'locked+steps')
    AND (SELECT count(*) FROM idempotency_commits WHERE id = :id AND owner = :owner AND (retain IS NULL OR step = 0)) = 0
FOR UPDATE;
DELETE FROM idempotency_records WHERE id = :id;
DELETE n FROM idempotency_notes n FORCE INDEX (PRIMARY) WHERE n.id = :id;
DELETE c FROM (SELECT id, owner, step FROM idempotency_commits WHERE id = :id FOR UPDATE SKIP LOCKED) ended
STRAIGHT_JOIN idempotency_commits c FORCE INDEX (PRIMARY) ON c.id = ended.id AND c.owner = ended.owner AND c.step = ended.step;

-- name: release_recovered
UPDATE idempotency_records SET state = REPLACE(state, 'recovered', 'abandoned'), lease_ends_at = :now, expires_at = :now + :keep
WHERE id = :id AND owner = :owner AND state IN ('recovered', 'recovered+steps') AND expires_at > :now;

-- name: unfinished
SELECT 0, r.id, r.state, r.owner, r.notebook, r.revision, (SELECT count(*) FROM idempotency_commits c WHERE c.id = r.id AND c.owner = r.owner)
FROM idempotency_records r FORCE INDEX (idempotency_records_kept)
WHERE r.kept = 1 AND r.id > :after_id AND r.expires_at > :now
    AND NOT EXISTS (SELECT 1 FROM idempotency_commits c WHERE c.id = r.id AND c.owner = r.owner AND c.step = 0 AND c.retain = 0) AND (
    r.state IN ('abandoned', 'abandoned+steps')
    OR r.state = 'completed' AND r.listed AND r.notebook_owner = r.owner
    OR r.state IN ('locked', 'recovered', 'locked+steps', 'recovered+steps') AND r.lease_ends_at <= :now)
ORDER BY r.id LIMIT :page;

-- name: resumable
SELECT n.due_at, n.id, r.state, r.owner, r.notebook, r.revision, (SELECT count(*) FROM idempotency_commits c WHERE c.id = r.id AND c.owner = r.owner)
FROM idempotency_notes n FORCE INDEX (idempotency_notes_due)
STRAIGHT_JOIN idempotency_records r ON r.id = n.id AND r.notebook = n.notebook AND r.notebook_owner = r.owner
WHERE n.due_at BETWEEN :after_time AND :now AND (n.due_at > :after_time OR n.id > :after_id) AND r.expires_at > :now
    AND NOT EXISTS (SELECT 1 FROM idempotency_commits c WHERE c.id = r.id AND c.owner = r.owner AND (c.retain IS NULL OR c.step = 0))
    AND (r.state IN ('abandoned', 'abandoned+steps') OR r.state IN ('locked', 'recovered', 'locked+steps', 'recovered+steps') AND r.lease_ends_at <= :now)
ORDER BY n.due_at, n.id LIMIT :page;

-- name: list
-- The column tags has four numbers of 16 bits. Zero, on either side, matches anything.
SELECT r.id, coalesce(r.started_at, r.lease_ends_at * 1000) FROM idempotency_records r FORCE INDEX (idempotency_records_kept)
WHERE r.kept = 1 AND r.expires_at > :now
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
-- The first statement marks the records as this connection's, so that the others choose the same ones.
UPDATE (
    SELECT id FROM idempotency_records WHERE expires_at <= :now AND (state = 'completed' OR IS_FREE_LOCK(SHA2(CONCAT(DATABASE(), '.', HEX(id)), 256)))
    ORDER BY expires_at LIMIT :page FOR UPDATE SKIP LOCKED
) expired
STRAIGHT_JOIN idempotency_records r FORCE INDEX (PRIMARY) ON r.id = expired.id
SET r.expires_at = -CAST(CONNECTION_ID() AS SIGNED);
SELECT id, state, state NOT IN ('completed', 'committed') OR listed AND notebook_owner = owner
FROM idempotency_records WHERE expires_at = -CAST(CONNECTION_ID() AS SIGNED);
DELETE r, n, c FROM idempotency_records r FORCE INDEX (idempotency_records_expires_at)
LEFT JOIN idempotency_notes n FORCE INDEX (PRIMARY) ON n.id = r.id
LEFT JOIN idempotency_commits c FORCE INDEX (PRIMARY) ON c.id = r.id
WHERE r.expires_at = -CAST(CONNECTION_ID() AS SIGNED);

-- In and around the user's transactions. Each commit_* changes nothing unless the trace from begin_* is still there.
-- At REPEATABLE READ a range or an absent row would lock a gap, so these name only rows that exist, by their whole key.
-- Nor do they lock one before the commit: when its page splits, MySQL extends a row's lock to the gap before it.

-- name: before_begin
-- So the claim's lock is checked before the transaction begins, and again when it commits. Unless half of the lease is left, extend follows.
SELECT lease_ends_at > :now + :lease DIV 2, 0, notebook, revision FROM idempotency_records
WHERE id = :id AND owner = :owner AND state IN ('locked', 'recovered', 'locked+steps', 'recovered+steps') LOCK IN SHARE MODE;

-- name: begin_run
SET @idempotency_lock = IF(GET_LOCK(SHA2(CONCAT(DATABASE(), '.', HEX(:id)), 256), 1), SHA2(CONCAT(DATABASE(), '.', HEX(:id)), 256), NULL);
INSERT INTO idempotency_commits (id, owner, step, retain) VALUES (:id, :owner, 0, 0);

-- name: commit_run
UPDATE idempotency_records r JOIN idempotency_commits c ON c.id = :id AND c.owner = :owner AND c.step = 0
SET r.state = 'completed', r.response = :response, r.lease_ends_at = :now, r.expires_at = :now + :keep, r.listed = :listed,
    r.notebook_owner = CASE WHEN :retains THEN r.owner END, r.label = CASE WHEN :retains THEN r.label END
WHERE r.id = :id AND r.owner = :owner AND r.state IN ('locked', 'recovered', 'locked+steps', 'recovered+steps');
DELETE FROM idempotency_commits WHERE id = :id AND owner = :owner AND step = 0;

-- name: run_committed
SELECT 1 FROM idempotency_commits WHERE id = :id AND owner = :owner AND step = 0;

-- name: hold
-- Leaves the operation to an operator, unless the trace is there: the user's code has committed what followed a deadlock.
INSERT INTO idempotency_commits (id, owner, step) VALUES (:id, :owner, :step);
INSERT INTO idempotency_records (id, state, owner, fingerprint, lease_ends_at, expires_at, notebook_owner, notebook, revision, label, tags, started_at)
VALUES (:id, 'abandoned', :owner, :fingerprint, :now, :now + :keep, :owner, :notebook, 0, :label, :tags, :started);

-- name: begin_step
INSERT INTO idempotency_commits (id, owner, step) VALUES (:id, :owner, :step);

-- name: commit_step
UPDATE idempotency_records r JOIN idempotency_commits c ON c.id = :id AND c.owner = :owner AND c.step = :step
SET c.retain = 0, r.state = CASE WHEN r.state IN ('locked', 'recovered') THEN CONCAT(r.state, '+steps') ELSE r.state END
WHERE r.id = :id AND r.owner = :owner AND r.state IN ('locked', 'recovered', 'locked+steps', 'recovered+steps');
INSERT INTO idempotency_notes (id, notebook, name, step, written_at, value) VALUES (:id, :notebook, :name, :is_step, :now, :value)
ON DUPLICATE KEY UPDATE step = VALUES(step), written_at = VALUES(written_at), value = VALUES(value);

-- name: step_committed
SELECT 1 FROM idempotency_commits WHERE id = :id AND owner = :owner AND step = :step;

-- name: step_noted
UPDATE idempotency_commits SET retain = coalesce(retain + 1, 0) WHERE id = :id AND owner = :owner AND step = :step;

-- name: begin_alone
-- The trace is a record that has expired from the start, and goes again before the commit.
INSERT INTO idempotency_records (id, state, owner, fingerprint, lease_ends_at, expires_at) VALUES (:id, 'completed', :owner, :fingerprint, 0, 0);

-- name: commit_alone
DELETE FROM idempotency_records WHERE id = :id;

-- name: alone_committed
DELETE FROM idempotency_records WHERE id = :id;

-- name: begin_atomic
-- An INSERT would wait for a rival's transaction, so it is made only under a named lock, which never waits.
SET @idempotency_lock = IF(GET_LOCK(SHA2(CONCAT(DATABASE(), '.', HEX(:id)), 256), 0), SHA2(CONCAT(DATABASE(), '.', HEX(:id)), 256), NULL);
INSERT INTO idempotency_records (id, state, owner, fingerprint, response, lease_ends_at, expires_at)
SELECT :id, 'completed', :owner, :fingerprint, :response, 0, :now + :keep FROM DUAL WHERE @idempotency_lock IS NOT NULL;
SAVEPOINT idempotency_claimed;

-- name: discard_writes
ROLLBACK TO idempotency_claimed;

-- name: commit_atomic
UPDATE idempotency_records SET writes = writes + 1, response = :response, expires_at = :now + :keep WHERE id = :id AND owner = :owner;

-- name: retain_atomic
UPDATE idempotency_records SET notebook_owner = :owner, notebook = :notebook, revision = 1, listed = :listed, label = :label, tags = :tags, started_at = :started
WHERE id = :id;

-- name: atomic_committed
SELECT 1 FROM idempotency_records WHERE id = :id AND owner = :owner;
