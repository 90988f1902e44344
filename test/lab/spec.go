package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// labDir is where both nodes keep the lab's files, as seen from inside.
const labDir = "/var/lib/lab"

// spec is what the outer process hands to the inner ones, and to "lab exec".
type spec struct {
	Command                   []string
	Guest, Scheduler, Servers bool
	// Source is the root of the checkout.
	Source string
	// Dir holds everything that the lab writes.
	Dir string
	// Tools are the cache folders of the programs that the lab runs.
	Tools       tools
	Hierarchies []hierarchy
	// Init is the id of the lab's process 1, as seen from outside.
	Init int
}

func (s spec) save() error {
	data, err := json.Marshal(s)
	if err != nil {
		return err
	}
	// The inner processes may be reading while the outer one adds Init.
	partial := filepath.Join(s.Dir, "spec.partial")
	if err := os.WriteFile(partial, data, 0o600); err != nil {
		return err
	}
	return os.Rename(partial, filepath.Join(s.Dir, "spec.json"))
}

func loadSpec(dir string) (spec, error) {
	var s spec
	data, err := os.ReadFile(filepath.Join(dir, "spec.json"))
	if err != nil {
		return s, err
	}
	return s, json.Unmarshal(data, &s)
}

// outside turns a path below labDir into the same file as seen from outside.
func (s spec) outside(name string) string {
	return filepath.Join(s.Dir, labDir, name)
}

// programs is the folder of those that the images hold.
func (s spec) programs() string { return filepath.Join(s.Source, "bin/images") + "/" }

// environment is what programs inside the lab get on top of the caller's.
func (s spec) environment() []string {
	t := s.Tools
	path := []string{
		t.Kubernetes, t.Helm, t.Containerd, t.Runc, t.Etcd, labDir + "/bin", s.programs(),
		os.Getenv("PATH"), "/usr/sbin", "/sbin",
	}
	path = slices.DeleteFunc(path, func(dir string) bool { return dir == "" })
	return []string{
		"PATH=" + strings.Join(path, ":"),
		"HEADROOM_LAB=" + labDir,
		"HEADROOM_SOURCE=" + s.Source,
		"HEADROOM_SERVERS=" + t.Servers,
		"KUBECONFIG=" + labDir + "/kubeconfig",
		"KUBECACHEDIR=" + labDir + "/cache",
		"HELM_CACHE_HOME=" + labDir + "/cache",
		"HELM_CONFIG_HOME=" + labDir + "/cache",
		"HELM_DATA_HOME=" + labDir + "/cache",
		"NO_PROXY=*",
		"no_proxy=*",
	}
}

// runDir is in the cache rather than in /tmp, which is often too small or a
// file system that cannot back overlayfs.
func runDir() (string, error) {
	cache := os.Getenv("HEADROOM_CACHE")
	if cache == "" {
		base, err := os.UserCacheDir()
		if err != nil {
			return "", err
		}
		cache = filepath.Join(base, "headroom")
	}
	return filepath.Abs(filepath.Join(cache, "lab"))
}
