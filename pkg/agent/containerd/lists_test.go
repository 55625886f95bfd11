package containerd

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

func TestAListIsReadAsPeopleSaveIt(t *testing.T) {
	const clean, names = "redis\nlab.test:5000/a/b:1\n", "[docker.io/library/redis:latest lab.test:5000/a/b:1] "
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	if err != nil {
		t.Fatal(err)
	}
	for content, want := range map[string]string{
		clean: names + "<nil>", wide: names + "<nil>",
		"\ufeff# mine\r\n redis # a cache\r\n\r\nlab.test:5000/a/b:1": names + "<nil>",
		"https://me:secret@lab.test/a\n" + clean:                      names + "line 1 is not the name of one image",
		strings.Repeat("a\n", maxListed+1):                            "it has over 1000 images",
	} {
		path := filepath.Join(t.TempDir(), "list.txt")
		write(t, path, content)
		if names, err := readList(path); !strings.HasSuffix(fmt.Sprint(names, err), want) {
			t.Errorf("%.80q gives %.3v, %v", content, names, err)
		}
	}
}
