package weights

import (
	"path/filepath"
	"testing"

	"bora/internal/checkpoint"
	"bora/internal/model/arch"
	"bora/internal/model/configjson"
	"bora/internal/testkit/testmodel"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func open(t testing.TB, ref string) *Set {
	folder := must(checkpoint.Resolve(t.Context(), ref, checkpoint.Options{}))
	var settings configjson.Object
	if err := checkpoint.ReadJSON(filepath.Join(folder.Dir, checkpoint.ConfigFile), &settings); err != nil {
		t.Fatal(err)
	}
	config := must(arch.Parse(settings))
	return must(Open(folder, config.Config, must(ParseFormat(config)), nil))
}

func TestATableInUseIsCopiedOnce(t *testing.T) {
	set := open(t, testmodel.Fixture("llama3-tied-f16-shards"))
	defer set.Close()
	layout := set.Config.Layout()
	kept := &set.Table(layout.Tables[0]).Parts[0].Data[0]
	if again := set.Table(layout.Tables[0]); &again.Parts[0].Data[0] != kept {
		t.Error("calibration would get a second copy of the embedding")
	}
	if head, err := set.Linear(layout.Linears[len(layout.Linears)-1]); err != nil || &head.Floats.Parts[0].Data[0] != kept {
		t.Errorf("the tied head has its own copy: %v", err)
	}
}
