package main

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"
	yamltree "go.yaml.in/yaml/v3"
	"sigs.k8s.io/yaml"

	"github.com/nri-gpu/nri-gpu/plugin"
	"github.com/nri-gpu/nri-gpu/test/tools"
)

var repo = tools.Tree(tools.Repo())

// table returns the second column of a section of the reference, by its first.
func table(heading string) map[string]string {
	_, section, _ := strings.Cut(repo.Read("docs/reference.md"), "\n## "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n## ")
	rows := map[string]string{}
	for _, row := range regexp.MustCompile("(?m)^\\| `(.+?)` \\|([^|]*)\\|").FindAllStringSubmatch(section, -1) {
		rows[row[1]] = strings.Trim(row[2], " `")
	}
	return rows
}

func plain(value any) string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(value), "[]"), " ", ",")
}

func TestTheReferenceHasEachCommandAndFlag(t *testing.T) {
	documented := table("Commands")
	require.Len(t, documented, len(commands()))
	all := pflag.NewFlagSet("", pflag.ContinueOnError)
	addSharedFlags(all)
	for _, c := range commands() {
		require.NotEmpty(t, documented[c.name], c.name)
		all.AddFlagSet(c.toCobra().Flags())
	}
	flags := map[string]string{}
	for _, flag := range settingFlags(all) {
		flags["--"+flag.Name] = flag.DefValue
	}
	require.Equal(t, flags, table("Flags"))
}

func TestTheReferenceHasEachHelmValue(t *testing.T) {
	var values map[string]any
	require.NoError(t, yaml.Unmarshal([]byte(repo.Read("deploy/helm/nri-gpu/values.yaml")), &values))
	documented := table("Helm values")
	actual := map[string]string{}
	var walk func(name string, value any)
	walk = func(name string, value any) {
		children, isMap := value.(map[string]any)
		switch {
		case documented[name] == "see `values.yaml":
			actual[name] = documented[name]
		case isMap && len(children) == 0:
			actual[name] = ""
		case isMap:
			for key, child := range children {
				walk(strings.TrimPrefix(name+"."+key, "."), child)
			}
		default:
			actual[name] = plain(value)
		}
	}
	walk("", values)
	require.Equal(t, actual, documented)
}

// A value that Kubernetes defines, such as affinity, is commented as a whole.
func TestEachHelmValueHasAComment(t *testing.T) {
	var root yamltree.Node
	require.NoError(t, yamltree.Unmarshal([]byte(repo.Read("deploy/helm/nri-gpu/values.yaml")), &root))
	var walk func(prefix string, values *yamltree.Node)
	walk = func(prefix string, values *yamltree.Node) {
		for i := 0; values.Kind == yamltree.MappingNode && i < len(values.Content); i += 2 {
			name := prefix + values.Content[i].Value
			require.NotEmpty(t, values.Content[i].HeadComment, name)
			if _, isLeaf := table("Helm values")[name]; !isLeaf {
				walk(name+".", values.Content[i+1])
			}
		}
	}
	walk("", root.Content[0])
}

func TestTheDocsHaveEachMetricAndFinding(t *testing.T) {
	metricName := regexp.MustCompile(`nri_gpu_\w+`)
	sources := repo.Read("internal/agent/metrics.go") + repo.Read("internal/agent/gauges.go") + repo.Read("internal/usage/sample.go") + repo.Read("internal/usage/series.go")
	for _, name := range regexp.MustCompile(`"(DCGM_FI_\w+)"`).FindAllStringSubmatch(sources, -1) {
		require.Contains(t, repo.Read("docs/metrics.md"), "`"+name[1]+"`")
	}
	metrics := slices.Compact(slices.Sorted(slices.Values(metricName.FindAllString(sources, -1))))
	documented := table("Metrics")
	require.Len(t, documented, len(metrics))
	for _, name := range append(metrics, metricName.FindAllString(repo.Read("deploy/helm/nri-gpu/files/alerts.yaml"), -1)...) {
		require.Contains(t, documented, name)
	}
	for _, reasons := range plugin.Reasons() {
		for _, reason := range reasons {
			require.Contains(t, repo.Read("docs/reference.md"), "`"+reason+"`")
		}
	}
	var codes []string
	for _, file := range tools.Must(filepath.Glob(repo.Path("internal/diagnose/table*.go"))) {
		for _, match := range regexp.MustCompile(`Code: "(\w+-[\w-]+)"`).FindAllStringSubmatch(tools.Tree("/").Read(file), -1) {
			codes = append(codes, "### "+match[1])
		}
	}
	slices.Sort(codes)
	require.ElementsMatch(t, slices.Compact(codes), regexp.MustCompile(`(?m)^### .*`).FindAllString(repo.Read("docs/troubleshooting.md"), -1))
}

func TestLinksInTheDocsLeadSomewhere(t *testing.T) {
	for _, page := range append(tools.Must(filepath.Glob(repo.Path("docs/*.md"))), tools.Must(filepath.Glob(repo.Path("*.md")))...) {
		for _, link := range regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`).FindAllStringSubmatch(string(tools.Must(os.ReadFile(page))), -1) {
			target := page
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(page), link[1])
			}
			require.True(t, tools.Tree("/").Has(target), "%s in %s", link[0], page)
			if link[2] != "" {
				headings := strings.NewReplacer(" ", "-", "'", "", ".", "").Replace(strings.ToLower(tools.Tree("/").Read(target)))
				require.True(t, strings.Contains(headings, "#-"+link[2]+"\n"), "%s in %s", link[0], page)
			}
		}
	}
}
