package main

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"embed"
	"encoding/pem"
	"os"
	"path/filepath"
	"text/template"
)

//go:embed config
var configFiles embed.FS

// node holds what differs between the two nodes' configuration files.
type node struct {
	Name      string
	Driver    string
	PodSubnet string
	CNI       string
	Token     string
}

// render writes the files in config/ into a node's lab folder.
func (n node) render(dir string) error {
	templates, err := template.ParseFS(configFiles, "config/*.*", "config/network", "config/kubeconfig")
	if err != nil {
		return err
	}
	for _, sub := range []string{"cni", "static-pods"} {
		if err := os.MkdirAll(filepath.Join(dir, sub), 0o755); err != nil {
			return err
		}
	}
	for _, t := range templates.Templates() {
		var text bytes.Buffer
		if err := t.Execute(&text, n); err != nil {
			return err
		}
		name := t.Name()
		if filepath.Ext(name) == ".conflist" {
			name = "cni/" + name
		}
		if err := os.WriteFile(filepath.Join(dir, name), text.Bytes(), 0o600); err != nil {
			return err
		}
	}
	return nil
}

func writeSigningKey(path string) error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	der, err := x509.MarshalECPrivateKey(key)
	if err != nil {
		return err
	}
	return os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der}), 0o600)
}
