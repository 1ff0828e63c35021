package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"
)

const burstSize = 20

// A demo is a client of the API that prints what it sees, and checks it.
type demo struct {
	api    *api
	url    string
	client *http.Client
	out    io.Writer
	faults []error
}

// A reply is a response, or the error that came instead.
type reply struct {
	status         int
	replayed, body string
}

func (d *demo) run(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()

	const body, changed = `{"amount":1999,"currency":"usd"}`, `{"amount":2999,"currency":"usd"}`
	key := rand.Text()
	first := d.exchange(ctx, "1. A payment", key, body)
	d.expect(first.status == http.StatusCreated && first.replayed == "", "the payment was not created")
	d.expectCharges(1)

	retry := d.exchange(ctx, "2. Its retry gets the same response", key, body)
	d.expect(retry == reply{first.status, key, first.body}, "the retry did not get a replay")
	d.expectCharges(1)

	other := d.exchange(ctx, "3. Another amount under that key is refused", key, changed)
	d.expect(other.status == http.StatusUnprocessableEntity, "the changed amount did not get 422")
	d.expectCharges(1)

	d.burst(ctx, rand.Text(), body)
	d.expectCharges(2)
	return errors.Join(d.faults...)
}

// burst keeps the charge of one request in flight until all its duplicates have been answered.
func (d *demo) burst(ctx context.Context, key, body string) {
	d.printRequest(fmt.Sprintf("4. A new payment, sent %d times at once, is charged once", burstSize), key, body)
	d.api.gate.Lock()
	replies := make(chan reply, burstSize)
	for range burstSize {
		go func() { replies <- d.send(ctx, key, body) }()
	}
	duplicates := map[reply]int{}
	for range burstSize - 1 {
		duplicates[<-replies]++
	}
	d.api.gate.Unlock()
	original := <-replies

	for duplicate, n := range duplicates {
		d.printReply(fmt.Sprintf("%d x ", n), duplicate)
		d.expect(duplicate.status == http.StatusConflict, "a duplicate in the burst did not get 409")
	}
	d.printReply("1 x ", original)
	d.expect(original.status == http.StatusCreated, "the payment in the burst was not created")
}

func (d *demo) exchange(ctx context.Context, title, key, body string) reply {
	d.printRequest(title, key, body)
	r := d.send(ctx, key, body)
	d.printReply("", r)
	return r
}

func (d *demo) send(ctx context.Context, key, body string) reply {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, d.url+"/payments", strings.NewReader(body))
	if err != nil {
		return reply{body: err.Error()}
	}
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("Idempotency-Key", key)
	resp, err := d.client.Do(req)
	if err != nil {
		return reply{body: err.Error()}
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	if err != nil {
		return reply{body: err.Error()}
	}
	return reply{resp.StatusCode, resp.Header.Get("Idempotency-Replayed"), strings.TrimSpace(string(text))}
}

func (d *demo) expectCharges(want int64) {
	got := d.api.charges.Load()
	fmt.Fprintln(d.out, "   charges so far:", got)
	d.expect(got == want, fmt.Sprintf("there are %d charges, not %d", got, want))
}

func (d *demo) expect(ok bool, fault string) {
	if !ok {
		d.faults = append(d.faults, errors.New(fault))
	}
}

func (d *demo) printRequest(title, key, body string) {
	fmt.Fprintf(d.out, "\n%s\n   > POST /payments\n   > Idempotency-Key: %s\n   > %s\n", title, key, body)
}

func (d *demo) printReply(times string, r reply) {
	fmt.Fprintf(d.out, "   < %s%d %s\n", times, r.status, http.StatusText(r.status))
	if r.replayed != "" {
		fmt.Fprintln(d.out, "   < Idempotency-Replayed:", r.replayed)
	}
	fmt.Fprintln(d.out, "   <", r.body)
}
