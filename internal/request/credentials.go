package request

import (
	"crypto/tls"
	"encoding/hex"
	"net/http"
	"regexp"
	"slices"
	"strings"
)

// The names of headers that may be a credential, and of those among them that may change between two attempts.
var (
	credentialName = regexp.MustCompile(`(?i)auth|cookie|token|session|secret|api-?key`)
	changingName   = regexp.MustCompile(`(?i)proxy-|srf|captcha|idempotency|authority`)
)

// Credentials returns whatever tells a guest from others at its address. Its digest is a stored format.
// The order of cookies, spacing, and the letter case of a scheme such as Bearer do not count. state may be nil.
func Credentials(header http.Header, state *tls.ConnectionState) string {
	var parts []string
	for name, lines := range header {
		if !credentialName.MatchString(name) || changingName.MatchString(name) {
			continue
		}
		name = http.CanonicalHeaderKey(name)
		if strings.HasSuffix(name, "Cookie") { // a proxy may split cookies into lines, or join them
			lines = strings.Split(strings.Join(lines, ";"), ";")
		}
		for _, line := range lines {
			words := strings.Fields(line)
			if name == "Authorization" && len(words) > 1 {
				words[0] = strings.ToLower(words[0])
			}
			if len(words) > 0 {
				parts = append(parts, name+": "+strings.Join(words, " "))
			}
		}
	}
	if state != nil && len(state.PeerCertificates) > 0 {
		parts = append(parts, "Certificate: "+hex.EncodeToString(state.PeerCertificates[0].Raw))
	}
	slices.Sort(parts)
	return strings.Join(parts, "\n")
}
