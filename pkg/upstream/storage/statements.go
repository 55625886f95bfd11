package storage

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
)

// maxStatements is more than kine has, but each size of a page makes a text of its own.
const maxStatements = 48

// reusing opens SQLite connections that keep their compiled statements. kine sends text each time, and
// compiling it costs more than running it. They run nothing once one of them has met damage.
type reusing struct {
	driver driver.Driver
	source string
	damage *damage
}

type connection interface {
	driver.Conn
	driver.ConnBeginTx
	driver.ConnPrepareContext
	driver.ExecerContext
	driver.QueryerContext
	driver.SessionResetter
	driver.Validator
}

type statement interface {
	driver.Stmt
	driver.StmtExecContext
	driver.StmtQueryContext
}

func (r reusing) Driver() driver.Driver { return r.driver }

func (r reusing) Connect(context.Context) (driver.Conn, error) {
	conn, err := r.driver.Open(r.source)
	if err != nil {
		return nil, r.damage.note(err)
	}
	full, ok := conn.(connection)
	if !ok {
		return nil, errors.Join(fmt.Errorf("%T is not a whole SQL driver", conn), conn.Close())
	}
	return &reusingConn{connection: full, statements: map[string]statement{}, damage: r.damage}, nil
}

// reusingConn has one user at a time, as database/sql sees to.
type reusingConn struct {
	connection
	statements map[string]statement
	damage     *damage
	// reading is true while a kept statement has rows open, and so can be neither run nor closed.
	reading bool
}

// kept returns nil for a text that is to be run the ordinary way.
func (c *reusingConn) kept(ctx context.Context, text string, args []driver.NamedValue) (statement, error) {
	// What has no arguments is cheap to compile, or a pragma, which may act while it is compiled.
	if err := c.damage.found.Get(); err != nil || c.reading || len(args) == 0 {
		return nil, err
	}
	if c.statements[text] == nil {
		if len(c.statements) == maxStatements {
			c.forget()
		}
		prepared, err := c.PrepareContext(ctx, text)
		if err != nil { // The statement is then a nil pointer, and yet not nil.
			return nil, err
		}
		compiled, ok := prepared.(statement)
		if !ok {
			return nil, prepared.Close()
		}
		c.statements[text] = compiled
	}
	return c.statements[text], nil
}

func (c *reusingConn) ExecContext(ctx context.Context, text string, args []driver.NamedValue) (driver.Result, error) {
	var result driver.Result
	compiled, err := c.kept(ctx, text, args)
	if compiled != nil {
		result, err = compiled.ExecContext(ctx, args)
	} else if err == nil {
		result, err = c.connection.ExecContext(ctx, text, args)
	}
	return result, c.damage.note(err)
}

func (c *reusingConn) QueryContext(ctx context.Context, text string, args []driver.NamedValue) (driver.Rows, error) {
	var rows driver.Rows
	compiled, err := c.kept(ctx, text, args)
	if compiled != nil {
		rows, err = compiled.QueryContext(ctx, args)
	} else if err == nil {
		rows, err = c.connection.QueryContext(ctx, text, args)
	}
	if err != nil {
		return nil, c.damage.note(err)
	}
	c.reading = c.reading || compiled != nil
	return openRows{Rows: rows, conn: c, kept: compiled != nil}, nil
}

func (c *reusingConn) forget() {
	for _, compiled := range c.statements {
		_ = compiled.Close() // It repeats the error of its last run.
	}
	clear(c.statements)
}

func (c *reusingConn) Close() error {
	c.forget()
	return c.connection.Close()
}

type openRows struct {
	driver.Rows
	conn *reusingConn
	kept bool
}

// Next hands a failure over as a row that cannot be scanned. kine takes an error from Next for the end
// of the rows, and controllers would take the objects that it left out for deleted.
func (r openRows) Next(row []driver.Value) error {
	err := r.Rows.Next(row)
	if err == nil || errors.Is(err, io.EOF) {
		return err
	}
	err = r.conn.damage.note(err)
	for i := range row {
		row[i] = err
	}
	return nil
}

func (r openRows) Close() error {
	if r.kept {
		r.conn.reading = false
	}
	return r.Rows.Close()
}
