// Package install holds the tests that use the module from a program outside the checkout.
package install
