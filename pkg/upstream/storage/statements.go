package storage

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
)

// maxStatements is more than kine has, but each size of a page makes a text of its own.
const maxStatements = 48

// reusing opens SQLite connections that keep their compiled statements. kine sends text each time, and
// compiling it costs more than running it.
type reusing struct {
	driver driver.Driver
	source string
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
		return nil, err
	}
	full, ok := conn.(connection)
	if !ok {
		return nil, errors.Join(fmt.Errorf("%T is not a whole SQL driver", conn), conn.Close())
	}
	return &reusingConn{connection: full, statements: map[string]statement{}}, nil
}

// reusingConn has one user at a time, as database/sql sees to.
type reusingConn struct {
	connection
	statements map[string]statement
	// reading is true while a kept statement has rows open, and so can be neither run nor closed.
	reading bool
}

// kept returns nil for a text that is to be run the ordinary way.
func (c *reusingConn) kept(ctx context.Context, text string, args []driver.NamedValue) statement {
	// What has no arguments is cheap to compile, or a pragma, which may act while it is compiled.
	if c.reading || len(args) == 0 {
		return nil
	}
	if c.statements[text] == nil {
		if len(c.statements) == maxStatements {
			c.forget()
		}
		prepared, _ := c.PrepareContext(ctx, text) // The ordinary way meets the same error.
		if compiled, ok := prepared.(statement); ok {
			c.statements[text] = compiled
		}
	}
	return c.statements[text]
}

func (c *reusingConn) ExecContext(ctx context.Context, text string, args []driver.NamedValue) (driver.Result, error) {
	if compiled := c.kept(ctx, text, args); compiled != nil {
		return compiled.ExecContext(ctx, args)
	}
	return c.connection.ExecContext(ctx, text, args)
}

func (c *reusingConn) QueryContext(ctx context.Context, text string, args []driver.NamedValue) (driver.Rows, error) {
	compiled := c.kept(ctx, text, args)
	if compiled == nil {
		return c.connection.QueryContext(ctx, text, args)
	}
	rows, err := compiled.QueryContext(ctx, args)
	if err != nil {
		return nil, err
	}
	c.reading = true
	return openRows{rows, c}, nil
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
}

func (r openRows) Close() error {
	r.conn.reading = false
	return r.Rows.Close()
}
