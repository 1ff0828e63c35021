package grpcidem

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/idempotency/idempotency"
)

func digest(t *testing.T, m proto.Message) string {
	in, err := fingerprint(m.ProtoReflect())
	require.NoError(t, err)
	return in.SHA256
}

func decodeAs(t *testing.T, into, from proto.Message) proto.Message {
	data, err := proto.Marshal(from) // with maps in random order
	require.NoError(t, err)
	require.NoError(t, proto.Unmarshal(data, into))
	return into
}

func TestFingerprintGoesByMeaning(t *testing.T) {
	const tags = `{"a":1,"b":"x","c":[true,null],"d":{"e":1,"f":2},"g":0,"h":""}`
	request := message("PayRequest", `{"amount":-5,"tags":`+tags+`,"extra":{"@type":"type.googleapis.com/google.protobuf.Struct","value":`+tags+`}}`)
	want := digest(t, request)
	extra := request.Get(request.Descriptor().Fields().ByName("extra")).Message()
	for range 20 {
		content := message("PayRequest", `{"tags":`+tags+`}`)
		data, err := proto.Marshal(content.Get(content.Descriptor().Fields().ByName("tags")).Message().Interface())
		require.NoError(t, err)
		extra.Set(extra.Descriptor().Fields().ByName("value"), protoreflect.ValueOfBytes(data))
		assert.Equal(t, want, digest(t, decodeAs(t, message("PayRequest", "{}"), request)))
	}

	seen := map[string]string{}
	for _, text := range []string{
		`{}`, `{"amount":1}`, `{"amount":-1}`, `{"memo":"1"}`, `{"tags":{}}`, `{"tags":{"a":1}}`, `{"tags":{"a":"1"}}`, `{"tags":{"request_id":"a"}}`,
		`{"shares":[1,2]}`, `{"shares":[2,1]}`, `{"payees":["ab"]}`, `{"payees":["a","b"]}`, `{"payees":[""]}`,
		`{"extra":{"@type":"x/bank.Payment","id":"a"}}`, `{"extra":{"@type":"x/bank.Payment","id":"b"}}`,
	} {
		sum := digest(t, message("PayRequest", text))
		assert.Empty(t, seen[sum], "looks like %s", text)
		seen[sum] = text
	}
}

func TestOldAndNewServersAgree(t *testing.T) {
	request := message("PayRequest", `{"request_id":"k","amount":5,"memo":"rent","shares":[-1,2],"payees":["a","b"]}`)
	assert.Equal(t, digest(t, request), digest(t, decodeAs(t, message("OldPayRequest", "{}"), request)))
	assert.NotEqual(t, digest(t, request), digest(t, message("OldPayRequest", `{"memo":"rent"}`)), "unknown fields count")
}

// For a message without maps, oneofs or unpacked numbers, protobuf's own encoder is an independent check.
func TestFingerprintIsTheWireFormat(t *testing.T) {
	for _, m := range []proto.Message{
		wrapperspb.Double(-1.5), wrapperspb.Float(2.5), wrapperspb.UInt64(1 << 63), wrapperspb.Int32(-1), wrapperspb.Bool(true), wrapperspb.Bytes([]byte{0}),
		&descriptorpb.DescriptorProto{Field: []*descriptorpb.FieldDescriptorProto{{Name: new("a"), Type: descriptorpb.FieldDescriptorProto_TYPE_BOOL.Enum()}}},
	} {
		data, err := proto.Marshal(m)
		require.NoError(t, err)
		sum := sha256.Sum256(data)
		assert.Equal(t, hex.EncodeToString(sum[:]), digest(t, m), "%T", m)
	}
}

func TestDeepRequestIsRefused(t *testing.T) {
	_, err := fingerprint(message("PayRequest", `{"tags":`+strings.Repeat(`{"a":`, 50)+"1"+strings.Repeat("}", 51)))
	require.ErrorIs(t, err, idempotency.ErrRequestTooLarge)
}

func TestGolden(t *testing.T) {
	data, err := os.ReadFile("testdata/v1.json")
	require.NoError(t, err)
	var golden struct {
		Request          json.RawMessage
		Input            input
		Response, Status outcome
	}
	require.NoError(t, json.Unmarshal(data, &golden))
	assert.Equal(t, golden.Input.SHA256, digest(t, message("PayRequest", string(golden.Request))))
	assert.True(t, proto.Equal(message("Payment", `{"id":"pay_1"}`), golden.Response.response))
	assert.Equal(t, []string{"b"}, golden.Response.header["a"])
	assert.Equal(t, codes.FailedPrecondition, golden.Status.status.Code())
	assert.Equal(t, "no", golden.Status.status.Message())
}

func TestVerdicts(t *testing.T) {
	var o outcome
	require.NoError(t, json.Unmarshal([]byte(`{"@type":"type.googleapis.com/bank.Payment","id":"pay_9","status":2}`), &o))
	assert.True(t, proto.Equal(message("Payment", `{"id":"pay_9","status":2}`), o.response))
	example, err := json.Marshal(outcome{})
	require.NoError(t, err)
	for _, bad := range []string{string(example), `{"id":"pay_9"}`, `{"@type":"type.googleapis.com/bank.Payment","typo":1}`, `[]`} {
		assert.Error(t, json.Unmarshal([]byte(bad), &o), bad)
	}
}
