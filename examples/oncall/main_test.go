package main

import (
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency/admin"
)

func TestEachDoubtCanBeSettled(t *testing.T) {
	base, err := start(t.Context(), "127.0.0.1:0")
	require.NoError(t, err)
	read := func(resp *http.Response, err error) string {
		require.NoError(t, err)
		defer resp.Body.Close()
		body, err := io.ReadAll(resp.Body)
		require.NoError(t, err)
		require.Equal(t, 200, resp.StatusCode, "%s", body)
		return string(body)
	}
	list := func() map[string]string {
		var page struct{ Operations []admin.Operation }
		require.NoError(t, json.Unmarshal([]byte(read(http.Get(base+"/ops/?format=json"))), &page)) //nolint:bodyclose // read does
		ids := map[string]string{}
		for _, op := range page.Operations {
			ids[op.Function+op.Key] = op.ID
		}
		return ids
	}
	ids := list()
	require.Len(t, ids, 6)

	for _, c := range []struct{ key, verdict, path, want string }{
		{"pay-1001", `action=confirm&status=201&body={"charge":"ch_1"}`, "/payments", `{"charge":"ch_1"}`},
		{"pay-1002", "action=clear", "/payments", `{"charge":"ch_7"}`},
		{"cart-2001", "action=clear&step=ship", "/checkout", `{"charge":"ch_2","ship":"sh_8","mail":"ma_9"}`},
		{"cart-2002", "action=confirm&step=mail", "/checkout", `{"charge":"ch_3","ship":"sh_4","mail":""}`},
		{"refundrefund-3001", `action=confirm&body={"id":"re_6"}`, "", ""},
		{"refund-3001", "action=clear", "/refunds", `{"refund":"re_6"}`},
	} {
		form, err := url.ParseQuery(c.verdict + "&reason=checked&id=" + ids[c.key])
		require.NoError(t, err)
		read(http.PostForm(base+"/ops/", form)) //nolint:bodyclose // read does
		if c.path != "" {
			status, body, err := post(t.Context(), base+c.path, c.key)
			require.NoError(t, err)
			assert.Equal(t, 201, status, c.key)
			assert.JSONEq(t, c.want, body)
		}
	}
	assert.Empty(t, list())
	assert.Equal(t, 9, strings.Count(read(http.Get(base+"/provider")), "\n"), "nothing took effect twice") //nolint:bodyclose // read does
}
