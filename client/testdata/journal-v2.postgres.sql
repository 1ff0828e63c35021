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
    result_body        BYTEA,

    conflict_state     TEXT NOT NULL DEFAULT '', -- of an update that contradicts the final state
    conflict_sequence  BIGINT NOT NULL DEFAULT 0,
    conflict_status    INTEGER NOT NULL DEFAULT 0,
    conflict_truncated BOOLEAN NOT NULL DEFAULT FALSE,
    conflict_header    TEXT NOT NULL DEFAULT '',
    conflict_body      BYTEA,

    request_method     TEXT NOT NULL,
    request_url        TEXT NOT NULL,
    request_host       TEXT NOT NULL,
    request_header     TEXT NOT NULL,
    request_body       BYTEA,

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

INSERT INTO idempotency_actions VALUES ('golden', 'contradicted', '897df0dc-d57d-46a6-810f-f2cf377b968c', '59fa1cd0d6acd824d2316533ecfaa0d4351428890002a8ce9d7ea2671b11ac21', 'POST https://API.example/v1/orders%2Fspot', 'terminal', 1, 'success', 'req_1', 'encrypted:', false, false, false, 1798278508061, 1798278508063, 1798278508062, 1798278508063, 1798278508062, NULL, NULL, NULL, NULL, NULL, NULL, 0, 201, false, '', '\x0141ff6d6bece5612c2a0f88c7fc52c1b18b84f7b7b02043a1c767cb779d49a1835f459f7324a09f5e492948801ec562b19e5b85a8b1c32ff4b4199e16a6a2fb0ecd3ebd74785fcd076c29a56b9deb7544', 'rejected', 3, 0, false, '', '\x018b4910bc4d14393d73def81905d30c9e443f617b4017ed2babd706973d144fc0e2fd3fdc8f9ec03e1902e774c2ee78987eabff70d9075155cd', '', '', '', '', '\x019fe9d0274cc04bb69a70ee388269ee2b1597fc358240b5d6ba08cb19233b6a5f35101c247981ac1636673bfe610a0dab6f4f46393bbe08a99d87fad8e2e83549a20bc537c86c959f3f1a50b9e77de96adf719917fc98f1513c59688fb5b7bf0ead7dc6901c0e86c0021535143648bd06a0997bc3fee5a77834df3e9cc33e9b8ec6642bb0194bb3085ad540aa45576ffff27fa81c734d78442bd8e61830192c8bd19cf6686a8d95cfb151f2de97621f7dee27b04115a7ac181b7d49685feabc9f4e3543ac2676dd39022849891c9e7092b6077949dde4c593c8cbbcb00c1011cf43ff3fd3d3faa1f38ad9aebb4de26e368a73ca42acba2bc19b86d84a233a8044f113260bc3aec3aee94872e5c4');
INSERT INTO idempotency_actions VALUES ('golden', 'granted', 'f308998d-79b3-4f2d-9672-73d4b8588997', '0658e8b18fcad33ad3dc7c52988dc41c59a3c7ff65f2abeef00078448312ebc4', 'POST https://API.example/v1/orders%2Fspot', 'unknown', 1, 'server', '', 'encrypted:', false, false, false, 1798278508056, 1798278508060, NULL, 1798278538059, 1798278508058, NULL, 1798278628061, 1798278508059, 1798278508059, NULL, NULL, 0, 503, false, '', '\x01252a6efa23e14c5a4af45e5f9f44f79b7cbe10de9d1ac6c492b2c4a26e1674a540f78be4b9ff8d94ecbd2986e72f4a573d9ad8c4f2b1542b50664860c16e1960dea8a5a7b9bf', '', 1, 0, false, '', NULL, '', '', '', '', '\x014c1d8132562a1aefc918487081ff4595a92d0cf2c0e9f91e8ca3ff917e08b362eafc083cfe34dadb3ad88e4973240b9b9467d5e66cc0115458d0956c9385a5c458ab4f5a159477258206e8f6dd4a0bb0aa3e2c29911e2e73b486c03376edf8295a6670a2945244f9f4f7ebe50133a499acf5fe8473eeb6f2a0db83a5768d714919a4046fdaa065737060264f4690b3607da447b01b7d885c8c6ef20cff44e93eb2b28b905e3ec6612d1326bfea411995c012dbf885a8c26e311f17406520b23c6a6e4bb10d27d3d64f9a423285e78422c0e102e406ef22736fe4696e0a17f5a32c0eccebe5406a559f8a78cc1a78a48bfb2f0b495bb6f8065260226b6eaf835a71ceab917bb89907');
INSERT INTO idempotency_actions VALUES ('golden', 'prepared', '750b6ed8-de08-4592-a7a1-84d0ebf25d7f', '81e75517e935d92f4555d7a60fe561172a18b19aa4dc7dc2231de514fd9f2398', 'POST https://API.example/v1/orders%2Fspot', 'prepared', 0, '', '', 'encrypted:', false, false, false, 1798278508064, 1798278508064, NULL, 1798278508314, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, 0, false, '', NULL, '', 0, 0, false, '', NULL, '', '', '', '', '\x01ba674f638fee6cc1ea03e34eca526f8ff2de53440a179a2088e8f30c0fb136a94377a1285bce449a291c1f014ba8b3374a2427e2045ea61534c595d1bdc3d715cf69549071921aaaef2b90fbca939a2dec2e6c7ead697662067d86cea3272746536ea47e10e91981cc65ebe70d0d818a03947814f7b3bb9fc0a95b15514c8e83684275ff106f4e033ef21f8c2ed2bc47dd5ab1749c6847a123c3921cf7282757d270378d6202b9e9e8df75134f9d83b9e2f60584497ebf87191ce9faef4473add9690bd5b9722df87cb42115aa735984b6e0f6bcb725b533f6e089000c845b80f585169599bbacdd842ca3ec0c4f94a848a8028fae402e693274696992ddcefd9c8b8047abc1dda968');
