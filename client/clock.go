package client

import (
	"net/http"
	"strconv"
	"sync"
	"time"
)

// remoteClocks knows how far each remote's clock is from ours. It serves signatures and
// a dated Retry-After, and nothing that safety depends on: that runs on the database's clock.
type remoteClocks struct {
	skews sync.Map // host to time.Duration
}

func (c *remoteClocks) now(host string) time.Time {
	found, _ := c.skews.Load(host)
	skew, _ := found.(time.Duration)
	return time.Now().Add(skew)
}

// observe learns from the header of a response that has just arrived.
func (c *remoteClocks) observe(host string, header http.Header) {
	date, err := http.ParseTime(header.Get("Date"))
	if err != nil || header.Get("Age") != "" || replayed(header) { // a stored response may have its first date
		return
	}
	// Date is cut to the second, so a smaller difference is more likely its error than ours.
	if skew := time.Until(date.Add(time.Second / 2)); skew.Abs() > time.Second {
		c.skews.Store(host, skew)
	} else {
		c.skews.Delete(host)
	}
}

// longestRetryAfter keeps one absurd header from shelving an action for good.
const longestRetryAfter = 24 * time.Hour

// retryAfter returns the pause that a response asks for, in seconds or as a date, or zero.
func retryAfter(header http.Header, serverNow time.Time) time.Duration {
	value := header.Get("Retry-After")
	seconds, _ := strconv.ParseFloat(value, 64) // zero if it is no number, and infinite if too large
	if date, err := http.ParseTime(value); err == nil {
		if sent, err := http.ParseTime(header.Get("Date")); err == nil {
			serverNow = sent // on the same clock, and never later than it really is
		}
		seconds = date.Sub(serverNow).Seconds()
	}
	if seconds > 0 {
		// The journal rounds to the millisecond, and the pause must not come out short.
		return time.Duration(min(seconds, longestRetryAfter.Seconds())*float64(time.Second)) + 2*time.Millisecond
	}
	return 0
}
