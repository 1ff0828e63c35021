CREATE TABLE payments (
    id    BIGSERIAL PRIMARY KEY,
    cents BIGINT NOT NULL
);
