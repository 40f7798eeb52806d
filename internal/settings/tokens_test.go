package settings

import (
	"encoding/base32"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const generatedToken = "Vb1x/8KqT0m+ZcW4hN7sLr2DfYu9EaG6oJi3PwXe5Qk="

func TestNoHeadingBecomesAToken(t *testing.T) {
	headings := strings.Fields("token Tokens TOKENS weft_tokens secret production Production-2025 currentToken v2 k8s-production-cluster-tokens " +
		"2025-05-01 2025-05-01T10:00:00Z name,token sep=; Schlüssel 令牌 tokens: current: [tokens] [prod.eu] <tokens> </tokens> " +
		"--- ... === { ] ``` ```text ~~~ **Tokens** //old ;old ${TOKEN} $TOKEN %YAML |token| EOF -----BEGIN-TOKEN----- \"token\" 'Secrets' \"tokens\":")
	for _, heading := range headings {
		for line, text := range map[int]string{1: heading + "\n" + generatedToken, 2: generatedToken + "\n" + heading} {
			_, err := parseTokens(text)
			require.ErrorContains(t, err, fmt.Sprintf("line %d: ", line), heading)
			assert.NotContains(t, err.Error(), generatedToken[:8])
		}
	}
	for _, text := range []string{
		"token", "tokens:", "---", "[tokens]", "${TOKEN}", "<your-token-here>", "TOKEN=",
		"secret\nhunter2", "staging\ncorrect-horse-battery-staple", "staging\n'" + generatedToken + "'",
	} {
		_, err := parseTokens(text)
		assert.ErrorContains(t, err, "line 1: ", text)
	}
}

func TestATokenInAnotherSyntaxIsRefused(t *testing.T) {
	for _, form := range []string{
		"TOKEN=%s", "export TOKEN=%s", "prod_token=%s", "token:%s", "token: %s", "- %s", "%s,", "%s,May", "prod;%s", ";%s;", `"%s",`,
		`["%s"]`, `{"token":"%s"}`, "[%s]", "`%s`", "“%s”", "Bearer %s", "\ufeff%s", "%s\u200b",
	} {
		_, err := parseTokens(fmt.Sprintf(form, generatedToken))
		require.ErrorContains(t, err, "line 1: ", form)
		assert.NotContains(t, err.Error(), generatedToken[:8])
	}
}

func TestTokensThatPeopleChoseLoad(t *testing.T) {
	for text, want := range map[string][]string{
		"hunter2":                               {"hunter2"},
		"secret":                                {"secret"},
		"c2VjcmV0cw==":                          {"c2VjcmV0cw=="},
		"$x7!Kp2=mQ9#z;W":                       {"$x7!Kp2=mQ9#z;W"},
		"old\nnew":                              {"old", "new"},
		"correct-horse-battery-staple":          {"correct-horse-battery-staple"},
		"'old' # until June\n" + generatedToken: {"old", generatedToken},
		"'[tokens]'":                            {"[tokens]"},
	} {
		tokens, err := parseTokens(text)
		require.NoError(t, err, text)
		assert.Equal(t, want, tokens)
	}
}

func TestGeneratedTokensLoadBesideEachOther(t *testing.T) {
	source := rand.NewChaCha8([32]byte{})
	draw := func(n int) []byte {
		b := make([]byte, n)
		_, _ = source.Read(b) // it cannot fail
		return b
	}
	for range 1000 {
		want := []string{
			base64.StdEncoding.EncodeToString(draw(32)), base64.RawURLEncoding.EncodeToString(draw(16)),
			hex.EncodeToString(draw(16)), base32.StdEncoding.EncodeToString(draw(16)),
			fmt.Sprintf("%x-%x-%x-%x-%x", draw(4), draw(2), draw(2), draw(2), draw(6)),
		}
		tokens, err := parseTokens(strings.Join(want, "\n"))
		require.NoError(t, err, want)
		require.Equal(t, want, tokens)
	}
}

func TestChosenTokensOfSimilarLengthLoadTogether(t *testing.T) {
	want := []string{"blue-otter-garden", "green-heron-mountain"}
	tokens, err := parseTokens(strings.Join(want, "\n"))
	require.NoError(t, err)
	assert.Equal(t, want, tokens)
}

func TestLongLabelsAreNotTakenForRandomTokens(t *testing.T) {
	for _, label := range []string{"alice@example.com", "ProdAPITokens", "WeftGPUCluster", "myAPIToken2025", "Authentifizierungstoken"} {
		_, err := parseTokens(label + "\n" + generatedToken)
		assert.ErrorContains(t, err, "line 1: ", label)
	}
}

// Users keep such files, so this sample must never be edited.
func TestTheFirstTokenFormatKeepsItsValues(t *testing.T) {
	tokens, err := ReadTokens("testdata/first-format.tokens")
	require.NoError(t, err)
	assert.Equal(t, []string{generatedToken, "9f2c4e7a1b8d6035c4a9e1f07b3d5286", "two words #1", "it's quoted"}, tokens)
}

func TestATokenLosesOnlyOnePairOfQuotes(t *testing.T) {
	const text = ` '"hunter2"' `
	tokens, err := parseTokens(text)
	require.NoError(t, err)
	assert.Equal(t, []string{`"hunter2"`}, tokens)
	assert.Equal(t, `"hunter2"`, Clean(text))
}
