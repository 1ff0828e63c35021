-- A journal as version 2 wrote it, encrypted with a key of 32 times "a". Every later release must load and resume it: never edit this file.

CREATE TABLE IF NOT EXISTS idempotency_actions (
    account            TEXT NOT NULL,
    id                 TEXT NOT NULL,
    idempotency_key    TEXT NOT NULL UNIQUE,
    fingerprint        TEXT NOT NULL,
    endpoint           TEXT NOT NULL,

    state              TEXT NOT NULL,
    attempts           INTEGER NOT NULL DEFAULT 0,
    category           TEXT NOT NULL DEFAULT '',
    remote_request_id  TEXT NOT NULL DEFAULT '',
    verdict            TEXT NOT NULL DEFAULT '',       -- a final state that waits for OnResolved
    reported           BOOLEAN NOT NULL DEFAULT FALSE, -- the final state came from an update
    halted             BOOLEAN NOT NULL DEFAULT FALSE, -- another attempt would get the same answer
    missing            BOOLEAN NOT NULL DEFAULT FALSE, -- Lookup found nothing since the latest attempt

    created_at         BIGINT NOT NULL,
    updated_at         BIGINT NOT NULL,
    resolved_at        BIGINT,
    due_at             BIGINT NOT NULL, -- Run's next visit
    first_sent_at      BIGINT,
    held_until         BIGINT, -- the mark of an attempt that has no outcome yet
    not_before         BIGINT, -- the end of the backoff, or of Retry-After
    doubt_at           BIGINT, -- the end of the latest attempt that is in doubt
    unknown_since      BIGINT,
    alert_held_until   BIGINT,
    alerted_at         BIGINT,

    result_sequence    BIGINT NOT NULL DEFAULT 0,
    result_status      INTEGER NOT NULL DEFAULT 0,
    result_truncated   BOOLEAN NOT NULL DEFAULT FALSE,
    result_header      TEXT NOT NULL DEFAULT '',
    result_body        BLOB,

    conflict_state     TEXT NOT NULL DEFAULT '', -- of an update that contradicts the final state
    conflict_sequence  BIGINT NOT NULL DEFAULT 0,
    conflict_status    INTEGER NOT NULL DEFAULT 0,
    conflict_truncated BOOLEAN NOT NULL DEFAULT FALSE,
    conflict_header    TEXT NOT NULL DEFAULT '',
    conflict_body      BLOB,

    request_method     TEXT NOT NULL,
    request_url        TEXT NOT NULL,
    request_host       TEXT NOT NULL,
    request_header     TEXT NOT NULL,
    request_body       BLOB,

    PRIMARY KEY (account, id)
);

CREATE INDEX IF NOT EXISTS idempotency_actions_unresolved
    ON idempotency_actions (account, created_at, id) WHERE resolved_at IS NULL;

CREATE INDEX IF NOT EXISTS idempotency_actions_resolved
    ON idempotency_actions (account, updated_at) WHERE resolved_at IS NOT NULL;

CREATE INDEX IF NOT EXISTS idempotency_actions_due_first
    ON idempotency_actions (account, due_at, id) WHERE resolved_at IS NULL AND attempts = 0;

CREATE INDEX IF NOT EXISTS idempotency_actions_due_again
    ON idempotency_actions (account, due_at, id) WHERE resolved_at IS NULL AND attempts > 0;

CREATE INDEX IF NOT EXISTS idempotency_actions_conflicts
    ON idempotency_actions (account, created_at, id) WHERE conflict_state <> '';

CREATE TABLE idempotency_migrations (package TEXT PRIMARY KEY, version INTEGER NOT NULL);
INSERT INTO idempotency_migrations VALUES ('client', 2);

INSERT INTO idempotency_actions VALUES ('golden', 'contradicted', 'df7402a0-3445-4909-a18a-b9e4c4175acd', '59fa1cd0d6acd824d2316533ecfaa0d4351428890002a8ce9d7ea2671b11ac21', 'POST https://API.example/v1/orders%2Fspot', 'terminal', 1, 'success', 'req_1', 'encrypted:', 0, 0, 0, 1798278507189, 1798278507197, 1798278507192, 1798278507197, 1798278507190, NULL, NULL, NULL, NULL, NULL, NULL, 0, 201, 0, '', X'01e1976d58870423c337745a1af29daf7a583e8cfde629c56ab221887438b972f9262562beadceead8d92de1e1b1f0e76df07719240701d31d2a63a802fe704780c906d34d8a7f4d50cc043469f2312aac', 'rejected', 3, 0, 0, '', X'0170168c006fc125a9ccfa624355c0ad9a0e2a35f9fe3c8dcd2ee19c724481272a4614d8ecf3495a7fe1cb747b5cd64a55afe8a07ddc5e8d2470', '', '', '', '', X'0152bb959a69d44fc03c6d8f63382177a0b36ce9f3cb721daad489ab6c462cc90c1fe7b748343be474f995c977fe69c13cf35cd80322628e10789d6347c2072d56c1329d1530bb92147f98655b4321623fdbd3f260c1d45bc3b61e032128665277e531562a95e74993e9b2592401c36f279e7ece29c229dbc202ff4089b0dfd44bbdd69d62ca96cbe351c2f60f8ebe080670eaa809d89765dea955fe4f94f1ae014db4514022858f734bbf753f7108654f10b28f1ebd5e5c99462ef4f39d14e333fbeab3ed6ae1d8f52bdcbe8e1f5ccf7943e955c6c7dfb124ca1f8f1236aadf5df674b6951fa5ba1bdee7294dfbcccf4281f62931b8e7865c4c8462b56709155f162fd748a245d4295d2b095f8f');
INSERT INTO idempotency_actions VALUES ('golden', 'granted', '90b8fb40-043e-4fed-99ee-e7480a5d9f08', '0658e8b18fcad33ad3dc7c52988dc41c59a3c7ff65f2abeef00078448312ebc4', 'POST https://API.example/v1/orders%2Fspot', 'unknown', 1, 'server', '', 'encrypted:', 0, 0, 0, 1798278507182, 1798278507184, NULL, 1798278537183, 1798278507183, NULL, 1798278627185, 1798278507183, 1798278507183, NULL, NULL, 0, 503, 0, '', X'01d6087a6e05e662a5497585cc45fe8a18c83ef729b962bd77f5c77cde325e2dd49e68eb14afda76a6afa6c0d06723309caa4a6986efeb24cda13291cc22d4b668e91b12c81824', '', 1, 0, 0, '', NULL, '', '', '', '', X'01260a99ccca0fe1c96cab7838488bb1e77712b16ed64a13886b5085ed5bfa9581a6b800e3eff694fc726f564515ccbc100b7e68c803e0d34f96cc792f1c6da8de8e29c7f955e306cdb2ff1794f0e7a0c038609b9eb7f50ae30025a747b0352f88de536dd076d9f90ce0e0835c08d61b274a123ef25eed875a0ef4eaa9df0c2bea3e21eb698c15ca24e1ebeb8725075c2dcc329062cfa589f63bb51cd4ca0163bd1fa57e76734cea3c2b6f95c6b3ee63899ff7e3533eb4660b07137e60621aa8538bee65595aff58d840c1be769ea9d2d86a0a6e98477d4c5f0bd86852448106b1e933f4e7a0f9785fcbec44f1f8bbf4447176b5d65db6db27d681a0d7b40b211621c2ae94715c6605');
INSERT INTO idempotency_actions VALUES ('golden', 'prepared', '134340c9-a437-437f-8d4e-43243b6e51e2', '81e75517e935d92f4555d7a60fe561172a18b19aa4dc7dc2231de514fd9f2398', 'POST https://API.example/v1/orders%2Fspot', 'prepared', 0, '', '', 'encrypted:', 0, 0, 0, 1798278507197, 1798278507197, NULL, 1798278507447, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, 0, 0, '', NULL, '', 0, 0, 0, '', NULL, '', '', '', '', X'0120702e7db74fe210ac30e64b9ab6f64630468b4d66f5654b09429ae4a75143ab2343ffc207b9b3c7aefb16999a2b0b3d10d6343efc7ef62bad6320e81e641ac8f9efbc6122a51a856d886874424be21e00a2378333e88ad6b52df558b3375527fd7ab185c569cb6aba714b5cd44497069c9fca5c39c43bf393b1a88998be9f9fa911681b10eee36f9e795b530e8187ebf335bda5afc3670141cc91ae674b17c78406506eb32d3bedfa6f14c4c6bcabd8294ba7ed73c126f9fe8537d3e0128a7ba1bf6a96f6b88c0ee953b50eb7334009ab0e5fb28da1742b8288e53c1eb28821d1d368fe1a72d6e101260332da25a5648657284e880529041eaf726ce046677e234f63bd0e3bd460d8');
