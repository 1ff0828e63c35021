package admin

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idempotency/idempotency"
	"github.com/idempotency/idempotency/client"
	"github.com/idempotency/idempotency/internal/test/testenv"
	"github.com/idempotency/idempotency/store"
)

// IDEMPOTENCY_SCREENSHOTS names a folder for a picture of each page. The manual has operation-wide.png.
func TestInChromium(t *testing.T) {
	t.Parallel()
	b := startBrowser(t)
	st := troubled{idempotency.NewMemoryStore(), map[string]error{}}
	payouts, _ := stranded(t, "stripe", 24*time.Hour)
	s := newShop(t, Config{Store: st, Clients: []*client.Client{payouts}})
	site, c := s.serve(), &checkout{fail: true}
	id, long := s.leave("cart-2001", c.run), s.leave("<i>"+strings.Repeat("w", 250), crash)
	damaged := s.leave("damaged", crash)
	st.faults[damaged] = store.ErrCorruptRecord
	b.look("list", site.url)
	b.look("request", site.url+"?id="+long)
	b.look("operation", site.url+"?id="+id)

	// With the keyboard alone: find the operation, and confirm its step.
	b.open(site.url)
	b.typeInto("key", "cart-2001")
	b.submit()
	b.typeInto("body", `{"id": "ch_1"}`)
	b.typeInto("reason", "ch_1 is in the dashboard")
	b.submit()
	assert.Empty(t, s.inspect(id).Verdicts, "that was the preview")
	b.check("preview")
	b.click("Yes, confirm")
	assert.Contains(t, b.eval("document.querySelector('[role=status]').innerText"), "The verdict is stored.")
	assert.True(t, strings.HasPrefix(b.eval("location.href"), site.url))
	assert.Equal(t, 201, s.pay("cart-2001", c.run).Code)
	assert.Equal(t, "ch_1", c.got.ID)

	// A search survives Back and a reload, and one verdict settles all that it finds.
	for _, key := range []string{"cart-2002", "cart-2003", "cart-\u202e2004"} {
		s.leave(key, (&checkout{fail: true}).run)
	}
	b.open(site.url)
	b.typeInto("scope", "42")
	b.submit()
	b.click("POST /payments")
	for _, move := range []string{"history.back()", "location.reload()"} {
		b.load(func() { b.eval(move) })
		assert.Equal(t, "?scope=42 4", b.eval("location.search + ' ' + document.querySelectorAll('.rows li').length"))
	}
	b.open(site.url + "?step=charge")
	b.eval("document.querySelector('.many').open = true")
	b.check("search")
	b.typeInto("reason", "the provider was down")
	b.submit()
	b.check("many")
	b.eval("document.querySelector('[name=ids]').click()")
	b.click("Yes, clear these")
	assert.Contains(t, b.eval("document.querySelector('h1').innerText"), "2 verdicts stored")
	b.check("results")

	// A body arrives as it was typed.
	b.open(site.url + "?id=" + long)
	b.typeInto("status", "201")
	b.typeInto("body", "\n paid\n")
	b.typeInto("reason", strings.Repeat("r", 600))
	b.submit()
	b.click("Yes, confirm")
	assert.Equal(t, "\n paid\n", s.pay(s.inspect(long).Key, crash).Body.String())
	assert.Len(t, s.inspect(long).Verdicts[0].Reason, 600)

	b.look("action", site.url+"?account=stripe&id=payout-7")
	if !looksAtAll() {
		return // other tests read the remaining pages, which have the same layout
	}
	b.look("empty", newShop(t, Config{}).serve().url)
	b.look("missing", site.url+"?key=other")
	b.look("settled", site.url+"?id="+id)
	b.look("audit", site.url+"?view=audit")
	b.look("erase", site.url+"?view=erase")
	o := s.order()
	o.refundFails = errRefused
	_, _ = o.Do(t.Context(), "tenant", "k", "refuse")
	b.look("undoing", site.url+"?id="+o.id)
	_, _ = o.Do(t.Context(), "tenant", "later", "wait")
	b.look("waiting", site.url+"?waiting=1")
	st.faults[damaged] = errCut
	b.look("failing", site.url)
}

func looksAtAll() bool { return testenv.Full() || os.Getenv("IDEMPOTENCY_SCREENSHOTS") != "" }

// A browser is one tab of headless Chromium, driven through the DevTools protocol on a pair of pipes.
type browser struct {
	t       *testing.T
	to      *os.File
	from    *bufio.Reader
	session string
	calls   int
	loaded  bool
}

func startBrowser(t *testing.T) *browser {
	testenv.Server(t)
	path, err := exec.LookPath("chromium")
	if err != nil {
		testenv.Missing(t, "chromium")
	}
	commands, to, err := os.Pipe()
	require.NoError(t, err)
	from, replies, err := os.Pipe()
	require.NoError(t, err)
	profile, err := os.MkdirTemp("", "chromium") // t.TempDir would fail if a child process is still writing to it
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	cmd := exec.CommandContext(ctx, path, "--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage", "--no-first-run",
		"--disable-back-forward-cache", "--disable-background-networking", "--disable-component-update", "--no-proxy-server", "--hide-scrollbars",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--remote-debugging-pipe", "--user-data-dir="+profile)
	cmd.ExtraFiles = []*os.File{commands, replies}
	require.NoError(t, cmd.Start())
	_, _ = commands.Close(), replies.Close()
	t.Cleanup(func() { // it exits when its pipe is closed
		_, _, _, _ = to.Close(), cmd.Wait(), from.Close(), os.RemoveAll(profile)
		cancel()
	})

	b := &browser{t: t, to: to, from: bufio.NewReader(from)}
	target := b.call("Target.createTarget", `{"url":"about:blank"}`).TargetID
	b.session = b.call("Target.attachToTarget", `{"targetId":%q,"flatten":true}`, target).SessionID
	b.call("Page.enable", `{}`)
	b.call("Emulation.setFocusEmulationEnabled", `{"enabled":true}`)
	return b
}

type browserMessage struct {
	ID     int
	Method string
	Error  json.RawMessage
	Result browserResult
}

type browserResult struct {
	TargetID, SessionID string
	Data                []byte
	Result              struct{ Value string }
}

func (b *browser) receive() (m browserMessage) {
	data, err := b.from.ReadBytes(0)
	require.NoError(b.t, err)
	require.NoError(b.t, json.Unmarshal(data[:len(data)-1], &m))
	b.loaded = b.loaded || m.Method == "Page.loadEventFired"
	return m
}

func (b *browser) call(method, params string, args ...any) browserResult {
	b.calls++
	_, err := fmt.Fprintf(b.to, `{"id":%d,"sessionId":%q,"method":%q,"params":%s}`+"\x00", b.calls, b.session, method, fmt.Sprintf(params, args...))
	require.NoError(b.t, err)
	for {
		if m := b.receive(); m.ID == b.calls {
			require.Empty(b.t, string(m.Error), method)
			return m.Result
		}
	}
}

func (b *browser) eval(expression string) string {
	return b.call("Runtime.evaluate", `{"expression":%q}`, "String("+expression+")").Result.Value
}

// load waits for the page that navigate leads to. The mark tells it from the page before, whose event may be late.
func (b *browser) load(navigate func()) {
	b.eval("window.old = true")
	b.loaded = false
	navigate()
	for done := false; !done; {
		for !b.loaded {
			b.receive()
		}
		b.loaded = false
		done = b.eval("!window.old && document.readyState") == "complete"
	}
}

func (b *browser) open(url string) { b.load(func() { b.call("Page.navigate", `{"url":%q}`, url) }) }

func (b *browser) press(key string, code int, text string) {
	b.call("Input.dispatchKeyEvent", `{"type":"keyDown","key":%q,"windowsVirtualKeyCode":%d,"text":%q}`, key, code, text)
}

func (b *browser) submit() { b.load(func() { b.press("Enter", 13, "\r") }) }

// click follows the first link or button with that text.
func (b *browser) click(text string) {
	b.load(func() {
		b.eval(fmt.Sprintf("[...document.querySelectorAll('a, button')].find(e => e.innerText == %q).click()", text))
	})
}

func (b *browser) typeInto(name, text string) {
	for tabs := 0; b.eval("document.activeElement.name") != name; tabs++ {
		require.Less(b.t, tabs, 40, "Tab does not reach %s", name)
		b.press("Tab", 9, "")
	}
	b.call("Input.insertText", `{"text":%q}`, text)
}

func (b *browser) look(name, url string) {
	b.open(url)
	b.check(name)
}

// check checks the page on a desktop in light colours, and on a phone in dark ones.
func (b *browser) check(name string) {
	for _, screen := range []struct {
		name, scheme, background string
		width                    int
	}{{"wide", "light", "rgb(246, 246, 244)", 960}, {"phone", "dark", "rgb(22, 23, 26)", 360}} {
		if screen.name == "wide" && name != "operation" && !looksAtAll() {
			continue // what fits a phone fits a desktop
		}
		b.call("Emulation.setDeviceMetricsOverride", `{"width":%d,"height":600,"deviceScaleFactor":1,"mobile":false}`, screen.width)
		b.call("Emulation.setEmulatedMedia", `{"features":[{"name":"prefers-color-scheme","value":%q}]}`, screen.scheme)
		assert.Equal(b.t, screen.background, b.eval("getComputedStyle(document.body).backgroundColor"), "%s: the policy allows the style", name)
		assert.Equal(b.t, fmt.Sprint(screen.width), b.eval("document.documentElement.scrollWidth"), "%s scrolls sideways", name)
		if folder := os.Getenv("IDEMPOTENCY_SCREENSHOTS"); folder != "" {
			picture := b.call("Page.captureScreenshot", `{"captureBeyondViewport":true}`).Data
			require.NoError(b.t, os.WriteFile(filepath.Join(folder, name+"-"+screen.name+".png"), picture, 0o600))
		}
	}
	assert.Equal(b.t, "0", b.eval("document.querySelectorAll('script, i').length + performance.getEntriesByType('resource').length"), name)
	assert.Equal(b.t, "true", b.eval("[...document.querySelectorAll('input:not([type=hidden]), textarea')].every(e => e.labels.length)"), name)
}
