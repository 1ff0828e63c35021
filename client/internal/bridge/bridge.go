// Package bridge lets package pgxclient call what package client does not export.
package bridge

// These are client's functions of the same names. It sets them, since its types cannot be named here without a cycle.
var (
	Open     any
	Adopting any
)
