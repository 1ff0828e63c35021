-- Indexes for what Run polls, and for the list of conflicts. The client works without them,
-- but then reads more rows. Applying this file again changes nothing.
CREATE INDEX IF NOT EXISTS idempotency_actions_due_first
    ON idempotency_actions (account, due_at, id) WHERE resolved_at IS NULL AND attempts = 0;

CREATE INDEX IF NOT EXISTS idempotency_actions_due_again
    ON idempotency_actions (account, due_at, id) WHERE resolved_at IS NULL AND attempts > 0;

CREATE INDEX IF NOT EXISTS idempotency_actions_conflicts
    ON idempotency_actions (account, created_at, id) WHERE conflict_state <> '';
