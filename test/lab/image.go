package main

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path"
	"runtime"
	"strings"
)

// image is a container image of static programs on an empty base. The first program is its name and its entry point.
type image struct {
	module, ldflags string
	programs        []string
	more            []member
	// released is a folder with the last release's programs. If it is set, they are not built, and the tag says so.
	released string
}

func (i image) name() string { return path.Base(i.programs[0]) }

// nvmlHelper is the agent's GPU helper, with this machine's C library in place of the Dockerfile's base.
func nvmlHelper(ctx context.Context, s spec) (members []member, err error) {
	program := s.outside("headroom-nvml")
	libraries, err := inSource(ctx, s, "bash", "-euc",
		`. hack/packages.sh; need gcc:gcc
		CGO_ENABLED=1 CGO_CFLAGS="-O2 -g -Wno-deprecated-declarations" \
			go build -ldflags="-s -w" -o "$1" ./cmd/headroom-nvml
		ldd "$1" | grep -o "/[^ ]*"`, "bash", program)
	if err != nil {
		return nil, err
	}
	for _, file := range append(strings.Fields(libraries), program) {
		data, err := os.ReadFile(file)
		if err != nil {
			return nil, err
		}
		members = append(members, member{strings.TrimPrefix(strings.TrimPrefix(file, s.outside("")), "/"), data})
	}
	return members, nil
}

type imageConfig struct {
	Architecture string `json:"architecture"`
	OS           string `json:"os"`
	Config       struct {
		Entrypoint []string
	} `json:"config"`
	RootFS struct {
		Type    string   `json:"type"`
		DiffIDs []string `json:"diff_ids"`
	} `json:"rootfs"`
}

type imageManifest struct {
	Config           string
	RepoTags, Layers []string
}

func (i image) tag() string {
	if i.released != "" {
		return "released"
	}
	return "dev"
}

// compile returns the folder that holds the image's programs. It outlasts the lab, so the next one need not link them.
func (i image) compile(ctx context.Context, s spec) (string, error) {
	if i.released != "" {
		return i.released, nil
	}
	args := []string{"CGO_ENABLED=0", "go", "build", "-C", i.module, "-ldflags=-s -w " + i.ldflags, "-o", s.programs()}
	_, err := inSource(ctx, s, "env", append(args, i.programs...)...)
	return s.programs(), err
}

// build writes lab.local/NAME:TAG as an archive that ctr can import.
func (i image) build(ctx context.Context, s spec) error {
	folder, err := i.compile(ctx, s)
	if err != nil {
		return err
	}
	members := i.more
	for _, source := range i.programs {
		code, err := os.ReadFile(path.Join(folder, path.Base(source)))
		if err != nil {
			return err
		}
		members = append(members, member{path.Base(source), code})
	}
	layer, err := archive(members...)
	if err != nil {
		return err
	}

	c := imageConfig{Architecture: runtime.GOARCH, OS: "linux"}
	c.Config.Entrypoint = []string{"/" + i.name()}
	c.RootFS.Type = "layers"
	c.RootFS.DiffIDs = []string{fmt.Sprintf("sha256:%x", sha256.Sum256(layer))}
	config, err := json.Marshal(c)
	if err != nil {
		return err
	}
	tag := "lab.local/" + i.name() + ":" + i.tag()
	manifest, err := json.Marshal([]imageManifest{{"config.json", []string{tag}, []string{"layer.tar"}}})
	if err != nil {
		return err
	}
	whole, err := archive(member{"manifest.json", manifest}, member{"config.json", config}, member{"layer.tar", layer})
	if err != nil {
		return err
	}
	return os.WriteFile(s.outside("images/"+i.name()+"-"+i.tag()+".tar"), whole, 0o644)
}

type member struct {
	name string
	data []byte
}

func archive(members ...member) ([]byte, error) {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, m := range members {
		if err := w.WriteHeader(&tar.Header{Name: m.name, Mode: 0o755, Size: int64(len(m.data))}); err != nil {
			return nil, err
		}
		if _, err := w.Write(m.data); err != nil {
			return nil, err
		}
	}
	err := w.Close()
	return out.Bytes(), err
}
