package e2e

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/headroom-dev/headroom/test/cluster"
)

const (
	stoppedByHand = "# Stopped by hand.\nmode: drain"
	editRefusal   = "headroom-config has been edited"
)

// release is of a chart with only the configuration and a witness, since the whole chart takes seconds to apply.
type release struct {
	*env
	serverSide string
}

// chart takes the template of the ConfigMap. The witness shows whether an upgrade has changed anything.
func (r release) chart(template string) string {
	r.Helper()
	read := func(path ...string) string {
		text, err := os.ReadFile(filepath.Join(path...))
		r.must(err)
		return string(text)
	}
	source := filepath.Join(r.cluster.Source, "charts/headroom")
	dir := r.TempDir()
	r.must(os.Mkdir(filepath.Join(dir, "templates"), 0o700))
	for name, text := range map[string]string{
		"Chart.yaml":               read(source, "Chart.yaml"),
		"values.yaml":              read(source, "values.yaml"),
		"templates/_helpers.tpl":   read(source, "templates/_helpers.tpl"),
		"templates/configmap.yaml": read(template),
		"templates/witness.yaml": "{apiVersion: v1, kind: ConfigMap, metadata: {name: witness}, " +
			`data: {revision: "{{ .Release.Revision }}"}}`,
	} {
		r.must(os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	return dir
}

func (r release) helm(succeeds bool, line string, wants ...string) {
	r.Helper()
	command := strings.Fields("helm --namespace=" + cluster.Namespace + " " + line)
	r.must(r.outcome(succeeds, command, wants...))
}

func (r release) install(chart, flags string) {
	r.Helper()
	r.helm(true, "install headroom "+chart+" --create-namespace --server-side="+r.serverSide+" "+flags)
	r.Cleanup(func() {
		r.helm(true, "uninstall headroom")
		r.kubectl("delete", "configmap", "headroom-config", "--ignore-not-found", "--namespace", cluster.Namespace)
	})
}

func (r release) upgrade(chart, flags, want string) {
	r.Helper()
	r.helm(true, "upgrade headroom "+chart+" --reset-then-reuse-values "+flags)
	r.holds(want)
}

func (r release) refusesUpgrade(chart, flags string, wants ...string) {
	r.Helper()
	everything := func() string {
		return r.kubectl("get", "configmaps,secrets", "--namespace", cluster.Namespace, "--output=jsonpath="+
			"{range .items[*]}{.metadata.name}@{.metadata.resourceVersion} {end}")
	}
	before := everything()
	r.helm(false, "upgrade headroom "+chart+" --reset-then-reuse-values "+flags, wants...)
	after := everything()
	r.must(unless(after == before, "the refused upgrade changed %s to %s", before, after))
}

func (r release) edit(text string) {
	r.Helper()
	_, err := r.cluster.SetConfig(r.ctx, text)
	r.must(err)
}

func (r release) holds(want string) {
	r.Helper()
	got := r.kubectl("get", "configmap", "headroom-config", "--namespace", cluster.Namespace,
		`--output=jsonpath={.data.config\.yaml}`)
	r.must(unless(got == want, "the configuration is %q, not %q", got, want))
}

func noUpgradeUndoesAnEdit(e *env) {
	current := release{env: e}.chart(filepath.Join(e.cluster.Source, "charts/headroom/templates/configmap.yaml"))
	noChecksum := release{env: e}.chart("testdata/configmaps/no-checksum.yaml")
	noRefusal := release{env: e}.chart("testdata/configmaps/no-refusal.yaml")
	const observe, enforce, drain = "--set config.mode=observe", "--set config.mode=enforce", "--set config.mode=drain"
	for name, test := range map[string]func(release){
		"a new value beside an edit": func(r release) {
			r.install(noRefusal, observe)
			r.edit(stoppedByHand)
			r.refusesUpgrade(current, enforce, editRefusal, "delete configmap headroom-config")
			r.upgrade(current, "", stoppedByHand)
			r.refusesUpgrade(current, enforce+" --force-conflicts="+r.serverSide, editRefusal)
			r.refusesUpgrade(current, "--set configMap.create=false", editRefusal, "resource-policy=keep")
			r.upgrade(current, drain, "mode: drain")
			r.upgrade(current, enforce, "mode: enforce")
		},
		"an edit that is taken back, and one that is dropped": func(r release) {
			r.install(current, "")
			r.edit(stoppedByHand)
			r.edit("")
			r.upgrade(current, observe, "mode: observe")
			r.edit("mode: [")
			r.refusesUpgrade(current, enforce, editRefusal)
			r.kubectl("delete", "configmap", "headroom-config", "--namespace", cluster.Namespace)
			r.upgrade(current, enforce, "mode: enforce")
		},
		"an edit with no checksum": func(r release) {
			r.install(noChecksum, observe)
			r.edit(stoppedByHand)
			r.upgrade(current, "", stoppedByHand)
			r.refusesUpgrade(current, enforce, editRefusal)
		},
		"a new value with no checksum": func(r release) {
			r.install(noChecksum, observe)
			r.upgrade(current, "--reset-values", "# Every key has a default.")
		},
		"a rollback": func(r release) {
			r.install(current, observe)
			r.upgrade(current, enforce, "mode: enforce")
			r.helm(true, "rollback headroom 1")
			r.holds("mode: observe")
			r.edit(stoppedByHand)
			// The API server takes a moment to load a policy.
			r.refuses("kubectl patch configmap headroom-config --dry-run=server --field-manager=helm --namespace "+
				cluster.Namespace+` --patch {"data":{"config.yaml":""}}`, editRefusal)
			r.helm(false, "rollback headroom 2 --force-conflicts="+r.serverSide, editRefusal)
			r.upgrade(current, observe, stoppedByHand)
		},
	} {
		for _, serverSide := range []string{"false", "true"} {
			e.run(name+", server-side "+serverSide, func(e *env) { test(release{e, serverSide}) })
		}
	}
}
