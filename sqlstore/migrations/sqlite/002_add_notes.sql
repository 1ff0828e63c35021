-- What steps, functions and package admin need. No existing row is read or rewritten.

-- These count only while notebook_owner equals owner, since the first release rewrites a row without them.
-- notebook is random, and tells this operation's notes from an earlier one's. revision counts the writes of notes.
-- listed marks a completed operation that an operator should look at.
ALTER TABLE idempotency_records ADD COLUMN notebook_owner BLOB;
ALTER TABLE idempotency_records ADD COLUMN notebook INTEGER;
ALTER TABLE idempotency_records ADD COLUMN revision INTEGER;
ALTER TABLE idempotency_records ADD COLUMN listed INTEGER;
ALTER TABLE idempotency_records ADD COLUMN label BLOB;

-- An operation with the note of a step has "+steps" after its state until it is completed.
CREATE TABLE IF NOT EXISTS idempotency_notes (
    id         TEXT    NOT NULL,
    notebook   INTEGER NOT NULL,
    name       TEXT    NOT NULL, -- empty for the row that marks an unfinished function
    step       INTEGER NOT NULL,
    written_at INTEGER NOT NULL,
    value      BLOB,
    PRIMARY KEY (id, notebook, name)
);

CREATE INDEX IF NOT EXISTS idempotency_notes_resumable ON idempotency_notes (id) WHERE name = '';

-- A step's transaction begins by adding a row here, which shows that it has committed, whoever told it to.
CREATE TABLE IF NOT EXISTS idempotency_commits (
    id       TEXT    NOT NULL,
    owner    BLOB    NOT NULL,
    step     INTEGER NOT NULL, -- random
    retain   INTEGER,          -- not null once the store has added the result
    response BLOB,             -- only PostgreSQL needs it
    PRIMARY KEY (id, owner, step)
);
