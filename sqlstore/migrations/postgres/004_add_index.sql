-- What waiting operations and the lists of package admin need. No completed row is rewritten.
ALTER TABLE idempotency_records
    ADD COLUMN IF NOT EXISTS wakes_at   BIGINT,  -- until when an abandoned operation sleeps
    ADD COLUMN IF NOT EXISTS started_at BIGINT,  -- in microseconds, on the clock of the server that began it
    ADD COLUMN IF NOT EXISTS tags       BIGINT,  -- short digests of its scope and the like, by which package admin searches
    ADD COLUMN IF NOT EXISTS unlisted   BOOLEAN; -- abandoned, but an operator has dealt with it

-- The index has every record but the plain completed ones. It does not look at the state, so that a change of that touches no index.
-- The first release set no notebook_owner, and its unfinished records get one that is nobody's.
ALTER TABLE idempotency_records ALTER COLUMN notebook_owner SET DEFAULT '';
UPDATE idempotency_records SET notebook_owner = '' WHERE state <> 'completed' AND notebook_owner IS NULL;

-- Writes wait while it is built. For a large table, first run the lines above, and then this with CONCURRENTLY.
CREATE INDEX IF NOT EXISTS idempotency_records_kept ON idempotency_records (id) WHERE notebook_owner IS NOT NULL;
