package main

import (
	"crypto/rand"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
)

func TestOnlyAKeyPreventsASecondCharge(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		send := func(key string) string {
			r, w := httptest.NewRequest(http.MethodPost, "/", nil), httptest.NewRecorder()
			r.Header.Set("Idempotency-Key", key)
			charge(w, r)
			return w.Body.String()
		}
		key := rand.Text()
		first := send(key)
		assert.Equal(t, first, send(key))
		keyless := send("")
		assert.NotEqual(t, keyless, send(""))
	})
}
