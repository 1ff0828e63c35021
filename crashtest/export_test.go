package crashtest

import "testing"

// Failures is Run, but returns what Run would report.
func Failures(t *testing.T, setUp func(*testing.T) Scenario) (failures []string) {
	run(t, setUp, func(_ *testing.T, failure string) { failures = append(failures, failure) })
	return failures
}
