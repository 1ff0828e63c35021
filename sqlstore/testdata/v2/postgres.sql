-- One row for each operation. Times are Unix milliseconds.
-- The "C" collation keeps the unique index valid when the system's locale data changes.
CREATE TABLE IF NOT EXISTS idempotency_records (
    id            TEXT COLLATE "C" PRIMARY KEY,
    state         TEXT   NOT NULL, -- locked, recovered, committed, abandoned or completed
    owner         BYTEA  NOT NULL,
    fingerprint   BYTEA  NOT NULL,
    lease_ends_at BIGINT NOT NULL,
    expires_at    BIGINT NOT NULL,
    response      BYTEA
);

CREATE INDEX IF NOT EXISTS idempotency_records_expires_at ON idempotency_records (expires_at);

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

CREATE TABLE idempotency_migrations (package TEXT PRIMARY KEY, version INTEGER NOT NULL);
INSERT INTO idempotency_migrations VALUES ('sqlstore', 2);

-- Each row's ID says what it is. Times that must not pass are in the year 2500.
INSERT INTO idempotency_records VALUES ('labelled', 'locked', '\x01010101010101010101010101010101', '\xf1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1', 16725225600000, 16725312000000, NULL, '\x01010101010101010101010101010101', 101, 0, NULL, '\x6c6162656c');
INSERT INTO idempotency_records VALUES ('locked+steps', 'locked+steps', '\x02020202020202020202020202020202', '\xf1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1', 1798225200000, 16725312000000, NULL, '\x02020202020202020202020202020202', 102, 1, NULL, '\x6c6162656c');
INSERT INTO idempotency_notes VALUES ('locked+steps', 102, 'a.mark', true, 1798225200000, '\x76616c7565');
INSERT INTO idempotency_records VALUES ('recovered+steps', 'recovered+steps', '\x03030303030303030303030303030303', '\xf1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1', 16725225600000, 16725312000000, NULL, '\x03030303030303030303030303030303', 103, 1, NULL, '\x6c6162656c');
INSERT INTO idempotency_notes VALUES ('recovered+steps', 103, 'a.mark', true, 1798225200000, '\x76616c7565');
INSERT INTO idempotency_records VALUES ('abandoned+steps', 'abandoned+steps', '\x04040404040404040404040404040404', '\xf1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1', 1798225200000, 16725312000000, NULL, '\x04040404040404040404040404040404', 104, 2, NULL, '\x6c6162656c');
INSERT INTO idempotency_notes VALUES ('abandoned+steps', 104, 'a.mark', true, 1798225200000, '\x76616c7565');
INSERT INTO idempotency_notes VALUES ('abandoned+steps', 104, '', false, 1798225200000, NULL);
INSERT INTO idempotency_commits VALUES ('abandoned+steps', '\x04040404040404040404040404040404', 7, 0, NULL);
INSERT INTO idempotency_records VALUES ('listed', 'completed', '\x05050505050505050505050505050505', '\xf1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1', 1798225200000, 16725312000000, '\x726573706f6e7365', '\x05050505050505050505050505050505', 105, 1, true, '\x6c6162656c');
INSERT INTO idempotency_notes VALUES ('listed', 105, 'a.mark', true, 1798225200000, '\x76616c7565');
INSERT INTO idempotency_records VALUES ('rewritten', 'abandoned', '\x06060606060606060606060606060606', '\xf1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1', 1798225200000, 16725312000000, NULL, '\xeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeee', 106, 2, NULL, '\x6c6162656c');
INSERT INTO idempotency_notes VALUES ('rewritten', 106, 'a.mark', true, 1798225200000, '\x76616c7565');
INSERT INTO idempotency_notes VALUES ('rewritten', 106, '', false, 1798225200000, NULL);
INSERT INTO idempotency_records VALUES ('response aside', 'locked+steps', '\x07070707070707070707070707070707', '\xf1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1', 1798225200000, 16725312000000, NULL, '\x07070707070707070707070707070707', 107, 1, NULL, '\x6c6162656c');
INSERT INTO idempotency_notes VALUES ('response aside', 107, 'a.mark', true, 1798225200000, '\x76616c7565');
INSERT INTO idempotency_commits VALUES ('response aside', '\x07070707070707070707070707070707', 0, 0, '\x726573706f6e7365');
INSERT INTO idempotency_records VALUES ('step''s own commit', 'abandoned+steps', '\x08080808080808080808080808080808', '\xf1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1f1', 1798225200000, 16725312000000, NULL, '\x08080808080808080808080808080808', 108, 2, NULL, '\x6c6162656c');
INSERT INTO idempotency_notes VALUES ('step''s own commit', 108, 'a.mark', true, 1798225200000, '\x76616c7565');
INSERT INTO idempotency_notes VALUES ('step''s own commit', 108, '', false, 1798225200000, NULL);
INSERT INTO idempotency_commits VALUES ('step''s own commit', '\x08080808080808080808080808080808', 7, NULL, NULL);
