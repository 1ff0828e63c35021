-- What steps, functions and package admin need. No existing row is read or rewritten.

-- These count only while notebook_owner equals owner, since the first release rewrites a row without them.
ALTER TABLE idempotency_records
    ADD COLUMN IF NOT EXISTS notebook_owner BYTEA,
    ADD COLUMN IF NOT EXISTS notebook       BIGINT,  -- random; tells this operation's notes from an earlier one's
    ADD COLUMN IF NOT EXISTS revision       BIGINT,  -- counts the writes of notes
    ADD COLUMN IF NOT EXISTS listed         BOOLEAN, -- completed, but an operator should look at it
    ADD COLUMN IF NOT EXISTS label          BYTEA;

-- An operation with the note of a step has "+steps" after its state until it is completed.
CREATE TABLE IF NOT EXISTS idempotency_notes (
    id         TEXT COLLATE "C" NOT NULL,
    notebook   BIGINT  NOT NULL,
    name       TEXT COLLATE "C" NOT NULL, -- empty for the row that marks an unfinished function
    step       BOOLEAN NOT NULL,
    written_at BIGINT  NOT NULL,
    value      BYTEA,
    PRIMARY KEY (id, notebook, name)
);

CREATE INDEX IF NOT EXISTS idempotency_notes_resumable ON idempotency_notes (id) WHERE name = '';

-- A transaction from Tx begins by adding a row here, which shows that it has committed, whoever told it to.
CREATE TABLE IF NOT EXISTS idempotency_commits (
    id       TEXT COLLATE "C" NOT NULL,
    owner    BYTEA  NOT NULL,
    step     BIGINT NOT NULL, -- 0 for the operation's own transaction, and random for a step's
    retain   BIGINT,          -- not null once the store has added the result
    response BYTEA,           -- only if the transaction could not write it to idempotency_records
    PRIMARY KEY (id, owner, step)
);
