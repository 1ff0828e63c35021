package release

import (
	"testing"

	"github.com/idempotency/idempotency/internal/test/testdb"
	"github.com/idempotency/idempotency/internal/test/testredis"
)

// The first server makes the tables. So in one direction this checkout migrates them under
// a running release, and in the other the release starts on tables that this checkout has migrated.
func TestSideBySide(t *testing.T) {
	t.Parallel()
	for name, order := range map[string][2]starter{"release first": {Start, startCurrent}, "current first": {startCurrent, Start}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			t.Run("redis", func(t *testing.T) {
				t.Parallel()
				checkReleasedBehaviour(t, Options{Redis: "redis://" + testredis.Shared(t), Namespace: name}, order[0], order[1])
			})
			for mode, tx := range map[string]bool{"Tx": true, "no Tx": false} {
				t.Run(mode, func(t *testing.T) {
					t.Parallel()
					testdb.Each(t, func(t *testing.T, source testdb.Source) {
						o := on(source)
						o.Tx = tx
						checkReleasedBehaviour(t, o, order[0], order[1])
					})
				})
			}
		})
	}
}
