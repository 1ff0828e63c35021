package keyring_test

import (
	"encoding/base64"
	"fmt"
	"log"

	"github.com/idempotency/idempotency/keyring"
)

func Example() {
	// Make a key with "openssl rand -base64 32", and keep it with your other secrets.
	key, err := base64.StdEncoding.DecodeString("3q0yGm1c1bUu0mJ3T0l7o5mC1v6f0n2b8xQ4kZr9sYw=")
	if err != nil {
		log.Fatal(err)
	}
	ring, err := keyring.New(key)
	if err != nil {
		log.Fatal(err)
	}

	ciphertext, err := ring.Encrypt([]byte("paid"), []byte("order-1"))
	if err != nil {
		log.Fatal(err)
	}
	plaintext, err := ring.Decrypt(ciphertext, []byte("order-1"))
	fmt.Println(string(plaintext), err)
	_, err = ring.Decrypt(ciphertext, []byte("order-2"))
	fmt.Println(err)
	// Output:
	// paid <nil>
	// keyring: no key opens this ciphertext: its key is missing, or it was changed or moved
}
