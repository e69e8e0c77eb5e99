package rules

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nri-gpu/nri-gpu/test/tools"
)

var (
	sampleFile  = tools.Tree("testdata").Read("gpus.yaml")
	sampleRules = []Rule{
		{Source: "rule 1", Match: Match{Node: []string{"media-*"}, Model: []string{"*a4000*"}}, Settings: Settings{Shares: 4, Resource: "nvidia.com/gpu.shared"}},
		{
			Source: "rule 2", Match: Match{UUID: []string{"gpu-5e1f0000-0000-4000-8000-00000000abcd"}},
			Settings: Settings{MIG: []string{"3g.40gb", "2g.20gb", "2g.20gb"}, PowerLimitWatts: 250},
		},
		{Source: "rule 3", Match: Match{Node: []string{"desk"}, PCI: []string{"0000:3b:00.0"}}, Settings: Settings{Offer: None}},
		{Source: "rule 4", Settings: Settings{MIG: []string{}}},
	}
)

func asUTF16(text string) string {
	wide := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(text)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	return string(wide)
}

func TestRulesAsPeopleWriteThem(t *testing.T) {
	replace := func(pairs ...string) func(string) string { return strings.NewReplacer(pairs...).Replace }
	habits := []func(string) string{
		replace("shares: 4", `shares: "4"`),
		replace("250\n", "250W\n"),
		replace("250\n", "250.00 W\n"),
		replace("nvidia.com/gpu.shared", "gpu.shared"),
		replace("GPU-5e1f", "5e1f"),
		replace(`"0000:3b:00.0"`, "3b:00.0"),
		replace("0000:3b:00.0", "00000000:3B:00.0"),
		replace("desk", "[desk]"),
		replace("[3g.40gb, 2g.20gb, 2g.20gb]", "3g.40gb,2g.20gb, MIG 2g.20gb"),
		replace("2g.20gb, 2g.20gb", "&half 2g.20gb, *half"),
		replace("offer: none", "<<: {offer: none}"),
		replace("gpus:", "image: {tag: '1'}\ngpus:"),
		strings.ToUpper,
		func(s string) string { return "---\n# a title\n" + s + "\n---\n" },
		replace("\n", "  \n"),
		replace("\n", "\r\n"),
	}
	encodings := []func(string) string{replace(), func(s string) string { return "\ufeff" + s }, asUTF16}
	random := rand.New(rand.NewPCG(1, 9))
	for range 1000 {
		text := sampleFile
		for _, habit := range habits {
			if random.IntN(2) == 0 {
				text = habit(text)
			}
		}
		file, err := Parse([]byte(encodings[random.IntN(len(encodings))](text)))
		require.NoError(t, err, text)
		require.Equal(t, sampleRules, file.Rules, text)
	}
}

func TestAFileWithNoRules(t *testing.T) {
	for _, text := range []string{"", "\n", "# later\n", "---\n", "{}", "[]", "gpus:", "gpus: []", "gpus: null"} {
		file, err := Parse([]byte(text))
		require.NoError(t, err, text)
		require.Zero(t, file, text)
	}
}

func TestKeysBesideTheRulesAreNamed(t *testing.T) {
	file, err := Parse([]byte("x-shared: &shared {shares: 4}\nexcludeGPUs: ['3b:00.0']\ngpus: [*shared, {<<: *shared, shares: 2}]\ngpu: [{shares: 8}]"))
	require.NoError(t, err)
	require.Equal(t, []string{"excludeGPUs", "gpu"}, file.OtherKeys)
	require.Equal(t, []Rule{{Source: "rule 1", Settings: Settings{Shares: 4}}, {Source: "rule 2", Settings: Settings{Shares: 2}}}, file.Rules)
}

func TestSettingsAreSpeltOneWay(t *testing.T) {
	for text, want := range map[string]Settings{
		"resource: A100":                    {Resource: "nvidia.com/a100"},
		"resource: example.com/Transcoder":  {Resource: "example.com/Transcoder"},
		"resource: EXAMPLE.COM/TRANSCODER":  {Resource: "example.com/transcoder"},
		"mig: 1g.10gb":                      {MIG: []string{"1g.10gb"}},
		"mig: [nvidia.com/mig-1G.10GB+ME]":  {MIG: []string{"1g.10gb+me"}},
		"shares: 1":                         {Shares: 1},
		"shares: 1024.0":                    {Shares: 1024},
		"offer: Claim, shares: 2":           {Offer: Claim, Shares: 2},
		"offer: none, powerLimitWatts: 70w": {Offer: None, PowerLimitWatts: 70},
	} {
		file, err := Parse([]byte("- {" + text + "}"))
		require.NoError(t, err, text)
		require.Equal(t, want, file.Rules[0].Settings, text)
	}
}

func TestWhatAMatchPicks(t *testing.T) {
	gpu := GPU{UUID: "GPU-5e1f0000-0000-4000-8000-00000000abcd", PCI: "0000:3b:00.0", Model: "Quadro RTX 6000/8000"}
	for match, want := range map[string]bool{
		"":                                      true,
		"model: 'quadro*'":                      true,
		"model: '*6000?8000'":                   true,
		"model: Quadro RTX 6000/8000":           true,
		"model: Quadro-RTX-6000/8000":           true,
		"model: Quadro":                         false,
		"node: [a, 'Media-[0-3]']":              true,
		"node: 'media-[!0-3]'":                  false,
		"node: 'media-[!4-9]'":                  true,
		"node: media-1, model: '*A100*'":        false,
		"uuid: '5E1F*'":                         true,
		"uuid: '*abcd'":                         true,
		"pci: '3B:*'":                           true,
		"pci: '00000000:3b:*'":                  true,
		"pci: ['0001:3b:00.0', '0000:3c:00.0']": false,
	} {
		file, err := Parse([]byte("- {shares: 2, match: {" + match + "}}"))
		require.NoError(t, err, match)
		assert.Equal(t, want, file.Rules[0].Match.Matches("media-1", gpu), match)
	}
}

// secondRule returns a file whose second rule begins on line 3.
func secondRule(keys string) string { return "gpus:\n  - shares: 2\n  - " + keys + "\n" }

var wrongFiles = []struct{ text, wantErr string }{
	{secondRule("share: 4"), `rule 2, line 3: "share" is not a key of a rule; check its spelling. The keys there are match, shares, resource, offer, mig, powerLimitWatts`},
	{secondRule("{node: a, shares: 4}"), `rule 2, line 3: "node" is not a key of a rule; put it under match`},
	{secondRule("match:\n      shares: 4"), `rule 2, line 4: "shares" is not a key of match; put it beside match`},
	{secondRule("{match: {name: a}, shares: 4}"), "The keys there are node, model, uuid, pci"},
	{secondRule("shares:4"), "rule 2, line 3: a rule must be a section with keys, not \"shares:4\"; put a space after each colon"},
	{secondRule("{shares:4}"), "put a space after each colon"},
	{secondRule("shares: 4\n    Shares: 8"), "rule 2, line 4: shares is there twice, also on line 3; keep one, or begin the next rule with a dash"},
	{secondRule("{shares: 4, <<: {shares: 8}}"), "put << first"},
	{secondRule("match: {node: a}\n  - shares: 4"), "rule 2, line 3: it sets nothing"},
	{secondRule(""), "rule 2, line 3: it sets nothing"},
	{secondRule("{offer: claim, resource: a}"), "rule 2, line 3: resource is the name for a pod's limits"},
	{secondRule("{offer: none, shares: 2}"), "shares and resource would have no effect"},

	{secondRule("{match: , shares: 4}"), "match is blank"},
	{secondRule("{match: all, shares: 4}"), "match must be a section with keys"},
	{secondRule("{match: {node: []}, shares: 4}"), "rule 2, line 3: node is an empty list"},
	{secondRule("{match: {node: }, shares: 4}"), "node is blank"},
	{secondRule("{match: {node: ''}, shares: 4}"), "must be a node's name"},
	{secondRule("{match: {node: 'a[0-'}, shares: 4}"), `rule 2, line 3: node is "a[0-", but must be a glob: * is any text`},
	{secondRule("{match: {node: 'a, b'}, shares: 4}"), "write several as a list"},
	{secondRule("{match: {node: '^gpu-.+$'}, shares: 4}"), "must be a node's name, or a glob"},
	{secondRule("{match: {node: '${NODE}'}, shares: 4}"), "nothing fills in a placeholder"},
	{secondRule("{match: {node: " + strings.Repeat("a", 254) + "}, shares: 4}"), "at most 253 characters"},
	{secondRule("{match: {model: '.*A100.*'}, shares: 4}"), `a glob such as "*A100*"`},
	{secondRule("{match: {model: *A100*}, shares: 4}"), "line 3: YAML takes a leading * for an alias; put a glob in quotes"},
	{secondRule("match:\n      model: *A100\n    shares: 4"), "put a glob in quotes"},
	{secondRule("match:\n      node: *\n    shares: 4"), "line 4: YAML takes a leading *"},
	{secondRule("{match: {uuid: 0}, shares: 4}"), "must be a GPU's whole UUID"},
	{secondRule("{match: {uuid: MIG-5e1f0000-0000-4000-8000-00000000abcd}, shares: 4}"), "must be a GPU's whole UUID"},
	{secondRule("{match: {pci: '10de:20b5'}, shares: 4}"), "must be a PCI address"},

	{secondRule("shares: 0"), `rule 2, line 3: shares is "0", but must be a whole number from 1 to 1024`},
	{secondRule("shares: 1025"), "from 1 to 1024"},
	{secondRule("shares: 99999999999999999999"), "from 1 to 1024"},
	{secondRule("shares: 2.5"), "must be a whole number"},
	{secondRule("shares: 010"), "must be a whole number"},
	{secondRule("shares:"), "shares is blank"},
	{secondRule("powerLimitWatts: 250000"), "a whole number of watts from 1 to 10000"},
	{secondRule("powerLimitWatts: 80%"), "a whole number of watts"},
	{secondRule("offer: dra"), "must be limit, claim or none"},
	{secondRule("resource: my gpu"), `rule 2, line 3: resource is "my gpu", but must be a name such as`},
	{secondRule("resource: a/b/c"), "must be a name such as"},
	{secondRule("resource: " + strings.Repeat("a", 64)), "at most 63"},
	{secondRule("resource: node.kubernetes.io/gpu"), "a domain that Kubernetes does not keep for itself"},
	{secondRule("resource: requests.example.com/gpu"), "a domain that Kubernetes does not keep for itself"},
	{secondRule("mig:\n      - 1g.10gb\n      - 1g10gb"), `rule 2, line 5: mig has "1g10gb", which is no profile's name`},
	{secondRule("mig: off"), "or [] to turn MIG off"},
	{secondRule("mig:"), "mig is blank"},
	{secondRule("mig: {1g.10gb: 7}"), "a profile for each MIG device"},
	{secondRule("mig: [" + strings.Repeat("1g.10gb,", 17) + "]"), "over 16 profiles"},

	{"gpu: [{shares: 4}]", `line 1: it has the key "gpu", but no key gpus`},
	{"gpus: {shares: 4}", "line 1: gpus must be a list; check its indentation and its dashes"},
	{"gpus:\n- match: {node: a}\nshares: 4", "line 3: shares is outside every rule"},
	{"gpus: [{shares: 4}]\ngpus: []", "line 2: gpus is there twice"},
	{"gpus: []\n---\ngpus: [{shares: 4}]", "line 3: a second YAML document"},
	{"gpus: []\n---\ngpus: [", "a second YAML document"},
	{" gpus: []\ngpus: [{shares: 4}]", "the rest would go unread"},
	{"kind: ConfigMap", "under its data"},
	{"gpus:\n\t- shares: 4", "line 2: YAML does not allow a tab"},
	{"```yaml\ngpus: []\n```", "line 1: these three backticks are Markdown"},
	{secondRule("shares: 4\n    offer:\u00a0none\n    mig: []"), "line 4: it has a no-break space"},
	{"gpus: &a [*a]", "its aliases"},
}

func TestEachMistakeHasItsPlaceAndItsFix(t *testing.T) {
	for _, test := range wrongFiles {
		file, err := Parse([]byte(test.text))
		assert.ErrorContains(t, err, test.wantErr, test.text)
		assert.Zero(t, file)
	}
}

func TestTheLimitsOfAFile(t *testing.T) {
	file, err := Parse([]byte(strings.Repeat("- shares: 2\n", MaxRules)))
	require.NoError(t, err)
	require.Len(t, file.Rules, MaxRules)

	var bomb strings.Builder
	bomb.WriteString("a0: &a0 {}\n")
	for i := range 60 {
		fmt.Fprintf(&bomb, "a%d: &a%[1]d {<<: [*a%d, *a%[2]d]}\n", i+1, i)
	}
	for text, wantErr := range map[string]string{
		strings.Repeat("- shares: 2\n", MaxRules+1): "it has 1001 rules, and the limit is 1000",
		strings.Repeat("#", 1<<20+1):                "it has over 1 MiB",
		bomb.String() + "gpus: [*a60]":              "its aliases (*name) stand for over 1 MiB",
		strings.Repeat("[", 100_000):                "it is not valid YAML",
	} {
		_, err := Parse([]byte(text))
		require.ErrorContains(t, err, wantErr)
	}
}

// asJSON writes rules with another library than the one that reads them.
func asJSON(all []Rule) []byte {
	type written struct {
		Match map[string][]string `json:"match"`
		Settings
	}
	list := []written{}
	for _, rule := range all {
		match := map[string][]string{}
		for key, globs := range map[string][]string{"node": rule.Match.Node, "model": rule.Match.Model, "uuid": rule.Match.UUID, "pci": rule.Match.PCI} {
			if globs != nil {
				match[key] = globs
			}
		}
		list = append(list, written{Match: match, Settings: rule.Settings})
	}
	return tools.Must(json.Marshal(map[string]any{"gpus": list}))
}

// requireSound checks the rules of any file that is accepted: they are within the limits, and mean the same when they are written again.
func requireSound(t *testing.T, text string) (accepted bool) {
	t.Helper()
	file, err := Parse([]byte(text))
	if err != nil {
		require.Zero(t, file)
		return false
	}
	for _, rule := range file.Rules {
		require.NotZero(t, rule.Settings, text)
		require.LessOrEqual(t, rule.Shares, MaxShares, text)
		require.GreaterOrEqual(t, rule.Shares, 0, text)
		require.True(t, rule.IsFromFile())
	}
	again, err := Parse(asJSON(file.Rules))
	require.NoError(t, err, text)
	require.Equal(t, file.Rules, again.Rules, text)
	return true
}

func TestASlipOfTheFingerIsRefusedOrSound(t *testing.T) {
	const keys = " \n\t-:,[]{}*&#\"'!|>?0a."
	random := rand.New(rand.NewPCG(2, 9))
	accepted := 0
	for range 3000 {
		at := random.IntN(len(sampleFile))
		typed := string(keys[random.IntN(len(keys))])
		if requireSound(t, sampleFile[:at]+typed[:random.IntN(2)]+sampleFile[at+random.IntN(2):]) {
			accepted++
		}
	}
	require.InDelta(t, 1500, accepted, 1000, "many files are accepted, and many refused")
}

func FuzzRules(f *testing.F) {
	f.Add(sampleFile)
	for _, test := range wrongFiles {
		f.Add(test.text)
	}
	f.Fuzz(func(t *testing.T, text string) { requireSound(t, text) })
}
