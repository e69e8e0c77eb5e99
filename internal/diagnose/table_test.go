package diagnose

import (
	"errors"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/nri-gpu/nri-gpu/test/tools"
)

func TestFactsStayText(t *testing.T) {
	fault := Fault{Message: "{first} and {second}", Fix: "fix {first}", TalosFix: "patch {third}"}
	facts := []any{"{second}", errors.New("two\nlines"), []string{"a", "b"}}
	require.Equal(t, Finding{Message: "{second} and two; lines", Fix: "fix {second}"}, fault.With(facts...))
	require.Equal(t, "patch a, b", fault.On(System{Talos: TalosWithDocuments}, facts...).Fix)
}

// row is what the table's source says of a fault.
type row struct {
	facts       int
	hasTalosFix bool
}

func readTable() map[string]row {
	var source string
	for _, file := range tools.Must(filepath.Glob("table*.go")) {
		if !strings.HasSuffix(file, "_test.go") {
			source += strings.TrimPrefix(tools.Tree(".").Read(file), "package diagnose")
		}
	}
	source = "package diagnose" + source
	rows := map[string]row{}
	ast.Inspect(tools.Must(parser.ParseFile(token.NewFileSet(), "", source, 0)), func(node ast.Node) bool {
		if spec, ok := node.(*ast.ValueSpec); ok {
			if literal, isRow := spec.Values[0].(*ast.CompositeLit); isRow {
				text := source[literal.Pos()-1 : literal.End()-1]
				names := slices.Compact(slices.Sorted(slices.Values(placeholder.FindAllString(text, -1))))
				rows[spec.Names[0].Name] = row{facts: len(names), hasTalosFix: strings.Contains(text, "TalosFix:")}
			}
		}
		return true
	})
	return rows
}

// nameOf returns the last name of an expression such as NoGPU or diagnose.NoGPU.
func nameOf(expression ast.Expr) string {
	switch expression := expression.(type) {
	case *ast.Ident:
		return expression.Name
	case *ast.SelectorExpr:
		return expression.Sel.Name
	default:
		return ""
	}
}

// The compiler cannot count a row's facts, so this does.
func TestEachRowIsUsedWithAllOfItsFacts(t *testing.T) {
	rows := readTable()
	require.Greater(t, len(rows), 40)
	used := map[string]bool{}
	checkCall := func(node ast.Node) {
		call, isCall := node.(*ast.CallExpr)
		if !isCall {
			return
		}
		method, isMethod := call.Fun.(*ast.SelectorExpr)
		if !isMethod {
			return
		}
		name := nameOf(method.X)
		row, isRow := rows[name]
		switch {
		case isRow && method.Sel.Name == "With":
			require.Len(t, call.Args, row.facts, name)
			require.False(t, row.hasTalosFix, "%s needs On", name)
		case isRow && method.Sel.Name == "On":
			require.Len(t, call.Args, row.facts+1, name)
		}
		used[name] = true
	}
	require.NoError(t, filepath.WalkDir("..", func(file string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(file, ".go") && !strings.HasSuffix(file, "_test.go") {
			for node := range ast.Preorder(tools.Must(parser.ParseFile(token.NewFileSet(), file, nil, 0))) {
				checkCall(node)
			}
		}
		return err
	}))
	for name := range rows {
		require.True(t, used[name], "%s is never found", name)
	}
}
