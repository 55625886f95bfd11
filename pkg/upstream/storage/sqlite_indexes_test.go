package storage

import (
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/k3s-io/kine/pkg/query"
)

var wholeTable = regexp.MustCompile(`^SCAN (kine|kv|kp|kd)\b`)

// scans counts, for each of kine's statements, how often it goes through all rows.
func scans(t *testing.T, s *SQLite) map[string]int {
	counts := map[string]int{}
	for field, value := range reflect.ValueOf(s.dialect).Elem().Fields() {
		if field.Type != reflect.TypeFor[*query.Named]() || value.IsNil() {
			continue
		}
		text := value.Interface().(*query.Named).Query
		rows, err := s.dialect.DB.QueryContext(t.Context(), "EXPLAIN QUERY PLAN "+text, make([]any, strings.Count(text, "?"))...)
		if err != nil {
			t.Fatalf("%s: %v", field.Name, err)
		}
		for counts[field.Name] = 0; rows.Next(); {
			var number int
			var step string
			if err := rows.Scan(&number, &number, &number, &step); err != nil {
				t.Fatal(err)
			}
			if wholeTable.MatchString(step) {
				counts[field.Name]++
			}
		}
		if err := rows.Err(); err != nil {
			t.Fatal(err)
		}
	}
	return counts
}

func TestNoQueryNeedsTheSpareIndexes(t *testing.T) {
	path := filepath.Join(t.TempDir(), "state.db")
	if err := BuildSQLite(t.Context(), path, 1, sourceOf(entries())); err != nil {
		t.Fatal(err)
	}
	whole, err := openFile(t.Context(), path)
	if err != nil {
		t.Fatal(err)
	}
	before := scans(t, whole)
	whole.Close()
	lean, err := OpenSQLite(t.Context(), path)
	if err != nil {
		t.Fatal(err)
	}
	defer lean.Close()
	if after := scans(t, lean); len(after) < 20 || !reflect.DeepEqual(before, after) {
		t.Errorf("with all indexes the scans are\n%v\nand now\n%v", before, after)
	}
	var filled int
	const count = "SELECT count(*) FROM sqlite_schema WHERE type = 'index' AND sql NOT LIKE '% WHERE 0'"
	if err := lean.dialect.DB.QueryRowContext(t.Context(), count).Scan(&filled); err != nil || filled != 2 {
		t.Errorf("%d indexes are filled: %v", filled, err)
	}
	checkCopy(t, lean, 1)
}
