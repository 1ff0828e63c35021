package webhook_test

import (
	"context"
	"database/sql"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency/internal/test/testdb"
	"github.com/idempotency/idempotency/webhook"
)

var accepted = reply{http.StatusOK, "[accepted]"}

func authorised(pspReference string) string { return adyenItem("AUTHORISATION", pspReference, "true") }

func TestAdyenBatches(t *testing.T) {
	t.Parallel()
	onAny(t, func(t *testing.T, src testdb.Source) {
		a, seen := newApp(t, src, webhook.Config{}), make(chan webhook.Event, 16)
		url := a.serve(webhook.Adyen(adyenKey), func(ctx context.Context, tx *sql.Tx, ev webhook.Event) error {
			seen <- ev
			return pay(ctx, tx, ev)
		})
		assert.Equal(t, accepted, adyenBatch(authorised("a"), authorised("b")).send(t, url))
		assert.Equal(t, accepted, adyenBatch(authorised("b"), authorised("c"), authorised("c")).send(t, url))
		assert.Equal(t, accepted, adyenBatch(authorised("a")).send(t, url))
		require.Len(t, seen, 3)
		for _, reference := range []string{"a", "b", "c"} {
			assert.Equal(t, webhook.Event{
				Provider: "adyen", ID: "AUTHORISATION:" + reference + ":true", Type: "AUTHORISATION", Payload: []byte(authorised(reference)),
			}, <-seen)
		}

		assert.Equal(t, accepted, adyenBatch(adyenItem("CAPTURE", "a", "true"), adyenItem("CAPTURE", "a", "false")).send(t, url))
		assert.Equal(t, 5, a.count("payments"), "another code or result is another event")

		assert.Equal(t, accepted, adyenBatch(`{"reason":"changed","eventDate":"later",`+authorised("a")[1:]).send(t, url))
		assert.Equal(t, 5, a.count("payments"), "what is not signed makes no new event")
	})
}

func report(account, file string) delivery {
	return adyenBatch(signAdyen(standardKey, file+"::"+account+"::::REPORT_AVAILABLE:true",
		fmt.Sprintf(`"pspReference":%q,"merchantAccountCode":%q,"eventCode":"REPORT_AVAILABLE","success":"true"`, file, account)))
}

func TestAdyenIDInTwoMerchantAccounts(t *testing.T) {
	t.Parallel()
	eachSetting(t, func(t *testing.T, src testdb.Source) {
		a := newApp(t, src, webhook.Config{})
		url := a.serve(webhook.Adyen(adyenKey), pay)
		var replies []<-chan reply
		for i := range 9 {
			replies = append(replies, report(fmt.Sprint("Shop", i%3), "batch_1.csv").start(t, url))
		}
		for _, r := range replies {
			assert.Equal(t, accepted, <-r)
		}
		assert.Equal(t, 3, a.count("payments"))

		a.exec("DELETE FROM processed_webhook_events WHERE event_id = 'REPORT_AVAILABLE:batch_1.csv:true'") // the oldest is pruned first
		assert.Equal(t, accepted, report("Shop1", "batch_1.csv").send(t, url))
		assert.Equal(t, 3, a.count("payments"))
	})
}

func TestRecordedAdyenEventsStayDuplicates(t *testing.T) {
	t.Parallel()
	testdb.Every(t, func(t *testing.T, src testdb.Source) {
		a := newApp(t, src, webhook.Config{})
		applyFiles(t, a.db, "testdata/v2/adyen.sql")
		url := a.serve(webhook.Adyen(adyenKey), pay)
		assert.Equal(t, accepted, report("Shop", "without_account.csv").send(t, url))
		assert.Equal(t, accepted, report("Shop", "by_account.csv").send(t, url))
		assert.Zero(t, a.count("payments"))
		assert.Equal(t, accepted, report("Other", "by_account.csv").send(t, url))
		assert.Equal(t, 1, a.count("payments"))
	})
}

func TestAdyenRefusesTheWholeBatch(t *testing.T) {
	t.Parallel()
	a, good, item := newApp(t, testdb.SQLite(t), webhook.Config{}), authorised("good"), adyenItem("REFUND", "psp1", "false")
	url := a.serve(webhook.Adyen(adyenKey), pay)
	changed := func(old, text string) string {
		require.Contains(t, item, old)
		return strings.Replace(item, old, text, 1)
	}
	appended := func(members string) string { return item[:len(item)-1] + "," + members + "}" }
	for bad, cause := range map[string]string{
		changed("psp1", "psp2"):             "no signature matches",
		changed("first", "other"):           "no signature matches",
		changed("Shop", "Shop2"):            "no signature matches",
		changed("order-7", "order-8"):       "no signature matches",
		changed(":100", ":900"):             "no signature matches",
		changed("EUR", "GBP"):               "no signature matches",
		changed("REFUND", "CAPTURE"):        "no signature matches",
		changed(`"false"`, `"true"`):        "no signature matches",
		changed("hmacSignature", "other"):   "hmacSignature is missing",
		changed("additionalData", "other"):  "hmacSignature is missing",
		changed(`"false"`, `false`):         "is not a string",
		changed(":100", `:"100:"`):          "not a whole number",
		changed(":100", ":1e2"):             "not a whole number",
		`null`:                              "hmacSignature is missing",
		`[]`:                                "not in a JSON object",
		changed(`"success"`, `"Success"`):   "another letter case",
		appended(`"Success":"true"`):        "another letter case", // which a struct would take
		appended(`"ſuccess":"true"`):        "another letter case",
		appended(`"AMOUNT":{"value":900}`):  "another letter case",
		changed(`"EUR"`, `"EUR","Value":9`): "another letter case",
		`{"success":"true",` + item[1:]:     "is repeated", // some decoders take the first
		`{"\u0073uccess":null,` + item[1:]:  "is repeated",
	} {
		for _, batch := range []delivery{adyenBatch(good, bad), adyenBatch(bad, good)} {
			assert.Equal(t, http.StatusUnauthorized, batch.send(t, url).status, bad)
			log := a.log.take()
			assert.Regexp(t, `item \d of 2: .*`+cause, log, bad)
			assert.NotContains(t, log, "order-")
		}
	}

	oversized := adyenBatch(good).body + strings.Repeat(" ", 1<<20)
	for body, cause := range map[string]string{
		``:                           "method at Adyen to JSON",
		`eventCode=AUTHORISATION`:    "method at Adyen to JSON",
		`null`:                       "not a standard webhook",
		`{"notificationItems":[]}`:   "not a standard webhook",
		`{"notificationItems":null}`: "not a standard webhook",
		`{"notificationItems":[1]}`:  "NotificationRequestItem",
		oversized:                    "over the limit",
	} {
		assert.Equal(t, http.StatusUnauthorized, newDelivery(body).send(t, url).status, cause)
		assert.Contains(t, a.log.take(), cause)
	}

	assert.Equal(t, reply{http.StatusBadRequest, "no event ID: an item lacks eventCode, pspReference or success\n"},
		adyenBatch(good, authorised("")).send(t, url))
	assert.Zero(t, a.count("processed_webhook_events"))
	assert.Equal(t, accepted, adyenBatch(good, item).send(t, url))
}

func TestAdyenColonsStayInTheirField(t *testing.T) {
	const signed, rest = `a::Shop:order:7\:100:EUR:CAPTURE:true`, `,"amount":{"value":100,"currency":"EUR"},"eventCode":"CAPTURE","success":"true"`
	verify := func(members string) error {
		return adyenBatch(signAdyen(standardKey, signed, members+rest)).verify(webhook.Adyen(adyenKey))
	}
	assert.NoError(t, verify(`"pspReference":"a","merchantAccountCode":"Shop","merchantReference":"order:7\\"`))
	for _, moved := range []string{
		`"pspReference":"a:","originalReference":"Shop","merchantAccountCode":"order","merchantReference":"7\\"`,
		`"pspReference":"a","originalReference":":Shop","merchantAccountCode":"order","merchantReference":"7\\"`,
		`"pspReference":"a","merchantAccountCode":"Shop:order","merchantReference":"7\\"`,
	} {
		assert.ErrorContains(t, verify(moved), "has a colon", moved)
	}
}

func TestAdyenItemsHoweverTheyAreWritten(t *testing.T) {
	for members, signed := range map[string]string{
		`"success":"true","eventCode":"X","pspReference":"a"`:                                        "a::::::X:true",
		`"success":"true","eventCode":"X","pspReference":"a","amount":null,"originalReference":null`: "a::::::X:true",
		"\r\n\"amount\" : { \"currency\" : \"EUR\" , \"value\" : 0 \r\n}":                            "::::0:EUR::",
		`"amount":{"value":"1130","currency":"EUR"}`:                                                 "::::1130:EUR::",
		`"amount":{"value":-9007199254740993}`:                                                       "::::-9007199254740993:::",
		`"merchantReference":"\u00e9\/<é>"`:                                                          ":::é/<é>::::",
	} {
		assert.NoError(t, adyenBatch(signAdyen(standardKey, signed, members)).verify(webhook.Adyen(adyenKey)), members)
	}
}

func TestAdyenKeys(t *testing.T) {
	d := adyenBatch(authorised("a"))
	for _, form := range []string{strings.ToUpper(adyenKey), " " + adyenKey + "\r\n"} {
		assert.NoError(t, d.verify(webhook.Adyen("", "00ff", form)))
	}
	assert.ErrorContains(t, d.verify(webhook.Adyen("00ff")), "no signature matches")
	assert.ErrorContains(t, adyenBatch(signAdyen("", ":::::::", `"a":1`)).verify(webhook.Adyen("", " ")), "no usable secret")
	assert.EqualError(t, d.verify(webhook.Adyen("00ff", standardKey)), "item 1 of 1: no signature matches a secret; secret 2 is not hex")

	older := signAdyen("\x00\xff", "b::::::X:true", `"pspReference":"b","eventCode":"X","success":"true"`)
	assert.NoError(t, adyenBatch(older, authorised("a")).verify(webhook.Adyen(adyenKey, "00ff")), "a batch that spans a rotation")
	assert.NotContains(t, fmt.Sprintf("%#v", webhook.Adyen(adyenKey)), adyenKey)
}
