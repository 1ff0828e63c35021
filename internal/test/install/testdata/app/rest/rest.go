// Package rest imports the other public packages. Listing it shows that they, and the files that they embed, have arrived.
package rest

import (
	_ "github.com/idempotency/idempotency/client"
	_ "github.com/idempotency/idempotency/sqlstore"
	_ "github.com/idempotency/idempotency/storetest"
	_ "github.com/idempotency/idempotency/webhook"
)
