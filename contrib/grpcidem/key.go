package grpcidem

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/idempotency/idempotency"
)

const (
	keyMetadata = "idempotency-key"
	guestScope  = "ip:"
)

var errMissingKey = saying(idempotency.ErrMissingKey,
	"This call needs "+keyMetadata+" metadata, or a request_id if its message has one. Send a unique value, and the same one with each retry.")

// An identity says which operation a call is, and what it asks for.
type identity struct {
	scope, key string // the key is empty under IgnoreEmptyKey
	request    input
}

func (i *Interceptor) identify(ctx context.Context, req any) (id identity, err error) {
	message, ok := asMessage(req)
	if !ok {
		return id, saying(idempotency.ErrInvalidConfig, "This method's request is no protobuf message. Config.Skip must leave it out.")
	}
	if id.key, err = readKey(metadata.ValueFromIncomingContext(ctx, keyMetadata), message.ProtoReflect()); err != nil {
		return id, err
	}
	if id.key == "" && !i.cfg.IgnoreEmptyKey {
		return id, errMissingKey
	}
	if id.scope, err = readScope(ctx, i.cfg.UserID); err != nil {
		return id, err
	}
	id.request, err = fingerprint(message.ProtoReflect())
	return id, err
}

// requestIDField returns the field of AIP-155, or nil.
func requestIDField(m protoreflect.Message) protoreflect.FieldDescriptor {
	field := m.Descriptor().Fields().ByName("request_id")
	if field == nil || field.Kind() != protoreflect.StringKind || field.IsList() {
		return nil
	}
	return field
}

// readKey returns the call's key, or "" if it has none. Package once checks its text.
func readKey(sent []string, m protoreflect.Message) (key string, _ error) {
	var keys []string
	for _, line := range sent {
		keys = append(keys, unquote(strings.Trim(line, " \t")))
	}
	if slices.Contains(keys, "") {
		return "", idempotency.ErrInvalidKey
	}
	if field := requestIDField(m); field != nil && m.Has(field) && m.Get(field).String() != "" {
		keys = append(keys, m.Get(field).String())
	}
	if len(slices.Compact(keys)) > 1 { // one of them may be new in each attempt, and we cannot tell which
		return "", saying(idempotency.ErrInvalidKey, "The call has two different keys in its "+keyMetadata+" metadata and its request_id. Send one, or the same value in each.")
	}
	if len(keys) > 0 {
		key = keys[0]
	}
	return key, nil
}

// quoted is the form of the IETF draft, which a gateway passes on. Its parameters mean nothing.
var quoted = regexp.MustCompile(`^"((?:[^"\\]|\\["\\])*)"(?:;.*)?$`)

// unquote returns "" for quotes that are malformed.
func unquote(line string) string {
	if !strings.HasPrefix(line, `"`) {
		return line
	}
	if match := quoted.FindStringSubmatch(line); match != nil {
		return strings.NewReplacer(`\"`, `"`, `\\`, `\`).Replace(match[1])
	}
	return ""
}

// credentialsOf is the Credentials of package once.
func credentialsOf(ctx context.Context) (_ http.Header, state *tls.ConnectionState, shared bool) {
	if p, ok := peer.FromContext(ctx); ok {
		if info, ok := p.AuthInfo.(credentials.TLSInfo); ok {
			state = &info.State
		}
	}
	sent, _ := metadata.FromIncomingContext(ctx)
	return http.Header(sent), state, strings.HasPrefix(ctx.Value(callKey{}).(*call).scope, guestScope)
}

// readScope says whose key it is, in the middleware's words.
func readScope(ctx context.Context, userID func(context.Context) (string, bool)) (string, error) {
	if id, ok := userID(ctx); ok && id == "" {
		return "", saying(idempotency.ErrInvalidConfig, "Config.UserID returned an empty id for a signed-in user. It must name the user, or return false for a guest.")
	} else if ok {
		return "user:" + id, nil
	}
	if p, ok := peer.FromContext(ctx); ok && p.Addr != nil {
		if host, _, err := net.SplitHostPort(p.Addr.String()); err == nil {
			return guestScope + host, nil
		}
	}
	return "", saying(idempotency.ErrInvalidConfig, "The caller is a guest without an IP address, so its keys cannot be kept apart from others'. Config.UserID must name it.")
}
