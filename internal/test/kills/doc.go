// Package kills sends SIGKILL to the shop of examples/checkout at random moments, and checks what becomes of its checkouts.
package kills
