// Package manual has no code. Its tests hold the README and the docs to the code that they quote.
package manual
