-- One row for each operation. Times are Unix milliseconds.
CREATE TABLE IF NOT EXISTS idempotency_records (
    id            TEXT    NOT NULL PRIMARY KEY,
    state         TEXT    NOT NULL, -- locked, recovered, committed, abandoned or completed
    owner         BLOB    NOT NULL,
    fingerprint   BLOB    NOT NULL,
    lease_ends_at INTEGER NOT NULL,
    expires_at    INTEGER NOT NULL,
    response      BLOB
);

CREATE INDEX IF NOT EXISTS idempotency_records_expires_at ON idempotency_records (expires_at);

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

CREATE TABLE idempotency_migrations (package TEXT PRIMARY KEY, version INTEGER NOT NULL);
INSERT INTO idempotency_migrations VALUES ('sqlstore', 2);

-- Each row's ID says what it is. Times that must not pass are in the year 2500.
INSERT INTO idempotency_records VALUES ('labelled', 'locked', X'01010101010101010101010101010101', X'f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1', 16725225600000, 16725312000000, NULL, X'01010101010101010101010101010101', 101, 0, NULL, X'6c6162656c');
INSERT INTO idempotency_records VALUES ('locked+steps', 'locked+steps', X'02020202020202020202020202020202', X'f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1', 1798225200000, 16725312000000, NULL, X'02020202020202020202020202020202', 102, 1, NULL, X'6c6162656c');
INSERT INTO idempotency_notes VALUES ('locked+steps', 102, 'a.mark', true, 1798225200000, X'76616c7565');
INSERT INTO idempotency_records VALUES ('recovered+steps', 'recovered+steps', X'03030303030303030303030303030303', X'f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1', 16725225600000, 16725312000000, NULL, X'03030303030303030303030303030303', 103, 1, NULL, X'6c6162656c');
INSERT INTO idempotency_notes VALUES ('recovered+steps', 103, 'a.mark', true, 1798225200000, X'76616c7565');
INSERT INTO idempotency_records VALUES ('abandoned+steps', 'abandoned+steps', X'04040404040404040404040404040404', X'f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1', 1798225200000, 16725312000000, NULL, X'04040404040404040404040404040404', 104, 2, NULL, X'6c6162656c');
INSERT INTO idempotency_notes VALUES ('abandoned+steps', 104, 'a.mark', true, 1798225200000, X'76616c7565');
INSERT INTO idempotency_notes VALUES ('abandoned+steps', 104, '', false, 1798225200000, NULL);
INSERT INTO idempotency_commits VALUES ('abandoned+steps', X'04040404040404040404040404040404', 7, 0, NULL);
INSERT INTO idempotency_records VALUES ('listed', 'completed', X'05050505050505050505050505050505', X'f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1', 1798225200000, 16725312000000, X'726573706f6e7365', X'05050505050505050505050505050505', 105, 1, true, X'6c6162656c');
INSERT INTO idempotency_notes VALUES ('listed', 105, 'a.mark', true, 1798225200000, X'76616c7565');
INSERT INTO idempotency_records VALUES ('rewritten', 'abandoned', X'06060606060606060606060606060606', X'f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1', 1798225200000, 16725312000000, NULL, X'eeeeeeeeeeeeeeeeeeeeeeeeeeeeeeee', 106, 2, NULL, X'6c6162656c');
INSERT INTO idempotency_notes VALUES ('rewritten', 106, 'a.mark', true, 1798225200000, X'76616c7565');
INSERT INTO idempotency_notes VALUES ('rewritten', 106, '', false, 1798225200000, NULL);
INSERT INTO idempotency_records VALUES ('response aside', 'locked+steps', X'07070707070707070707070707070707', X'f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1', 1798225200000, 16725312000000, NULL, X'07070707070707070707070707070707', 107, 1, NULL, X'6c6162656c');
INSERT INTO idempotency_notes VALUES ('response aside', 107, 'a.mark', true, 1798225200000, X'76616c7565');
INSERT INTO idempotency_commits VALUES ('response aside', X'07070707070707070707070707070707', 0, 0, X'726573706f6e7365');
INSERT INTO idempotency_records VALUES ('step''s own commit', 'abandoned+steps', X'08080808080808080808080808080808', X'f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1', 1798225200000, 16725312000000, NULL, X'08080808080808080808080808080808', 108, 2, NULL, X'6c6162656c');
INSERT INTO idempotency_notes VALUES ('step''s own commit', 108, 'a.mark', true, 1798225200000, X'76616c7565');
INSERT INTO idempotency_notes VALUES ('step''s own commit', 108, '', false, 1798225200000, NULL);
INSERT INTO idempotency_commits VALUES ('step''s own commit', X'08080808080808080808080808080808', 7, NULL, NULL);
