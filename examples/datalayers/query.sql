-- name: CreatePayment :one
INSERT INTO payments (cents) VALUES ($1) RETURNING id;
