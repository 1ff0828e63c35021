package admin

import (
	"errors"
	"net/http"
)

func statusOf(err error) int {
	if errors.Is(err, ErrChanged) || errors.Is(err, ErrNotInDoubt) {
		return http.StatusConflict
	}
	return 503
}
