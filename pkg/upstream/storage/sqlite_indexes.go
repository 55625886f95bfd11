package storage

import (
	"context"
	"database/sql"
)

// spareIndexes are those of kine's six that SQLite has no need of: it keeps the table in the order of id, and the index of
// (name, id) finds names. Every write would log a page or more of each.
var spareIndexes = []string{
	"kine_name_index", "kine_prev_revision_index", "kine_id_deleted_index", "kine_id_compact_rev_key_with_prev_revision_index",
}

// emptySpareIndexes gives their names to indexes that hold no row, since kine makes any that is missing.
func emptySpareIndexes(ctx context.Context, db *sql.DB) error {
	var statements string
	for _, name := range spareIndexes {
		var found string
		standIn := "CREATE INDEX " + name + " ON kine (id) WHERE 0"
		if err := db.QueryRowContext(ctx, "SELECT sql FROM sqlite_schema WHERE name = ?", name).Scan(&found); err != nil {
			return err
		} else if found != standIn {
			statements += "DROP INDEX " + name + ";" + standIn + ";"
		}
	}
	if statements == "" {
		return nil
	}
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }() // It fails after a commit.
	if _, err := tx.ExecContext(ctx, statements); err != nil {
		return err
	}
	return tx.Commit()
}
