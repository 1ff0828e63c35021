-- Applying this file again changes nothing.

-- A transaction from Tx could leave its ending in idempotency_commits, as step 0. It moves into the record.
UPDATE idempotency_records r
SET state = CASE WHEN c.retain IS NULL THEN 'committed' ELSE 'completed' END, response = c.response, listed = c.retain = 2,
    notebook_owner = CASE WHEN c.retain = 0 THEN NULL ELSE r.notebook_owner END, label = CASE WHEN c.retain = 0 THEN NULL ELSE r.label END
FROM idempotency_commits c
WHERE c.id = r.id AND c.owner = r.owner AND c.step = 0 AND r.state <> 'completed';

-- Prune deletes notes and commits together with their record, and so would never find these.
DELETE FROM idempotency_notes n WHERE NOT EXISTS (SELECT FROM idempotency_records r WHERE r.id = n.id);
DELETE FROM idempotency_commits c WHERE NOT EXISTS (SELECT FROM idempotency_records r WHERE r.id = c.id);

-- Unfinished functions are listed in the order in which they are due. The second condition, which
-- always holds, keeps a statement about one operation from reading all of this index.
CREATE INDEX IF NOT EXISTS idempotency_notes_due ON idempotency_notes (written_at, id) WHERE name = '' AND written_at > 0;
DROP INDEX IF EXISTS idempotency_notes_resumable;

-- Where synchronous_commit is off, a crash can undo a commit. The store's transactions call this, which turns it on for them.
CREATE OR REPLACE FUNCTION idempotency_store_durable() RETURNS boolean LANGUAGE sql
    AS $$ SELECT current_setting('synchronous_commit') <> 'off' OR set_config('synchronous_commit', 'on', true) = 'on' $$;

-- Supabase grants each new table to the roles anon and authenticated. The policy keeps them out after a later GRANT too.
DO $$ DECLARE name text; BEGIN
    FOREACH name IN ARRAY ARRAY['idempotency_records', 'idempotency_notes', 'idempotency_commits'] LOOP
        IF to_regrole('authenticated') IS NOT NULL THEN EXECUTE format('REVOKE ALL ON %I FROM authenticated', name); END IF;
        CONTINUE WHEN to_regrole('anon') IS NULL;
        EXECUTE format('REVOKE ALL ON %I FROM anon', name);
        EXECUTE format('ALTER TABLE %I ENABLE ROW LEVEL SECURITY', name);
        EXECUTE format('DROP POLICY IF EXISTS not_public ON %I', name);
        EXECUTE format('CREATE POLICY not_public ON %I USING (current_user NOT IN (%L, %L))', name, 'anon', 'authenticated');
    END LOOP;
END $$;
