// Package dist tests what a release is made of. It needs root for buildah, and no network but the Go module proxy.
package dist

import (
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

// sh runs a script at the root of the checkout, with $TMP as a folder of the test's own.
func sh(t *testing.T, tmp, script string) string {
	t.Helper()
	if os.Getenv("HEADROOM_TEST_DIST") == "" {
		t.Skip(`slow: run "make e2e" as root`)
	}
	cmd := exec.CommandContext(t.Context(), "bash", "-euo", "pipefail", "-c", script)
	cmd.Dir = "../.."
	cmd.Env = append(os.Environ(), "TMP="+tmp, "DIST="+tmp+"/dist")
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s\n%v: %s", script, err, out[max(0, len(out)-4000):])
	}
	return string(out)
}

func expect(t *testing.T, got string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(got, want) {
			t.Errorf("%q is not in:\n%s", want, got)
		}
	}
}

// Another architecture's build compiles every dependency again, so it is left to the long run.
func TestArchivesAndChart(t *testing.T) {
	machines := map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}
	if os.Getenv("HEADROOM_TEST_LONG") == "" {
		machines = map[string]elf.Machine{runtime.GOARCH: machines[runtime.GOARCH]}
		t.Setenv("ARCHES", runtime.GOARCH)
	}
	tmp := t.TempDir()
	sh(t, tmp, `
		hack/dist archives chart
		cd $DIST; sha256sum -c SHA256SUMS
		for a in *.tar.gz; do tar -xzf $a; done`)
	for arch, machine := range machines {
		for _, program := range []string{"headroom", "headroom-agent"} {
			found, _ := filepath.Glob(filepath.Join(tmp, "dist/headroom-*-linux-"+arch, program))
			file, err := elf.Open(strings.Join(found, " "))
			if err != nil || file.Machine != machine || file.Section(".interp") != nil {
				t.Fatalf("%s is not a static program for %s: %v", program, arch, err)
			}
			_ = file.Close()
		}
	}
	expect(t, sh(t, tmp, `
		helm=$(hack/tool helm)/helm kubectl=$(hack/tool kubernetes)/kubectl
		PATH=$(echo $DIST/headroom-*-linux-$(go env GOARCH)):$PATH
		cd $TMP
		$helm template $DIST/headroom-*.tgz --set config.mode=observe | $kubectl headroom config validate -
		$kubectl __complete headroom sta
		! $helm template $DIST/headroom-*.tgz --set agent.nodeSelecter.pool=a,scheduler.load.thresholds.cpu=650 2>&1`),
		"- is valid", "status", "nodeSelecter", "/scheduler/load/thresholds/cpu")
}

// The builder's base holds only links, and gets this machine's toolchain and caches as volumes.
func TestTheDockerfileBuilds(t *testing.T) {
	tmp := t.TempDir()
	out := sh(t, tmp, `
		. hack/packages.sh; need buildah:buildah gcc:gcc
		export CONTAINERS_STORAGE_CONF=$TMP/storage.conf BUILDAH_ISOLATION=chroot
		printf '[storage]\ndriver = "vfs"\ngraphroot = "%s"\nrunroot = "%s"\n' $TMP/graph $TMP/run \
			>$CONTAINERS_STORAGE_CONF
		base() {
			c=$(buildah from scratch)
			buildah add -q $c $2 /
			buildah config "${@:3}" $c
			buildah commit -q --rm $c $1
		}

		mkdir -p $TMP/builder/tmp $TMP/base
		volumes=
		for dir in /usr /etc/alternatives /bin /lib /lib64 $(go env GOROOT GOMODCACHE GOCACHE); do
			if [ -L $dir ]; then cp -P $dir $TMP/builder/; elif [ -d $dir ]; then volumes+=" --volume $dir:$dir"; fi
		done
		base builder $TMP/builder --env PATH=$(go env GOROOT)/bin:/usr/bin:/bin \
			--env GOPROXY=off --env "GOFLAGS=$(go env GOFLAGS) -buildvcs=false" \
			--env GOMODCACHE=$(go env GOMODCACHE) --env GOCACHE=$(go env GOCACHE)
		cp -L --parents $(ldd /bin/true | grep -o '/[^ ]*') $TMP/base/
		base base $TMP/base --env PATH=/
		go mod download; go mod download -C central/scheduler
		IMAGE_FLAGS="--pull-never --build-arg BUILDER=localhost/builder --build-arg BASE=localhost/base $volumes" \
			hack/dist images >$TMP/log 2>&1 || { cat $TMP/log; false; }

		agent=$(buildah from -q docker-archive:$(echo $DIST/headroom-agent-*.tar))
		scheduler=$(buildah from -q docker-archive:$(echo $DIST/headroom-scheduler-*.tar))
		buildah inspect --format '{{.OCIv1.Config.Entrypoint}}' $agent
		buildah run $agent /headroom-agent --help
		buildah run $agent /headroom cleanup --help
		buildah run $agent /headroom-controller --help
		buildah run $agent /headroom-nvml 2>&1 || true
		buildah run $scheduler /headroom-scheduler --help
		buildah run $scheduler /headroom-descheduler --help`)
	expect(t, out, "[/headroom-agent]", "--node-name", "--skip-unreachable", "usage: headroom-nvml",
		"--emulated-version", "--descheduling-interval")
}

// The repository is a copy of the files as they are now, whether or not they are committed.
func TestGoInstallFromAGitURL(t *testing.T) {
	tmp := t.TempDir()
	expect(t, sh(t, tmp, `
		export GIT_CONFIG_COUNT=2
		export GIT_CONFIG_KEY_0=url.file://$TMP/repo.insteadOf
		export GIT_CONFIG_VALUE_0=https://github.com/headroom-dev/headroom
		export GIT_CONFIG_KEY_1=protocol.file.allow GIT_CONFIG_VALUE_1=always
		git init -q --bare -b main $TMP/repo
		git --git-dir=$TMP/repo --work-tree=. add -A
		git --git-dir=$TMP/repo --work-tree=. -c user.name=test -c user.email=test@example.com commit -qm test
		commit=$(git --git-dir=$TMP/repo rev-parse HEAD)
		cd $TMP
		GOPRIVATE=github.com/headroom-dev GOBIN=$TMP/bin CGO_ENABLED=0 \
			go install github.com/headroom-dev/headroom/cmd/headroom{,-agent}@$commit
		echo 'mode: observe' | bin/headroom config validate -
		bin/headroom-agent --help`), "- is valid", "--node-name")
}
