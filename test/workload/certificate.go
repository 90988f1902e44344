package main

import (
	"errors"
	"os"

	"k8s.io/client-go/util/cert"
)

// writeCertificate makes a self-signed one for nginx.
func writeCertificate() error {
	certificate, key, err := cert.GenerateSelfSignedCertKey("localhost", nil, nil)
	return errors.Join(err, os.WriteFile("/tmp/tls.crt", certificate, 0o600), os.WriteFile("/tmp/tls.key", key, 0o600))
}
