package sqldb

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"
)

// This file makes up for the ways of MySQL and MariaDB. Their scripts can rely on this:
//
//   - A plain INSERT of a key that exists changes no row, and is no error. Unlike ON DUPLICATE KEY and
//     IGNORE, it counts the same under clientFoundRows, and hides no other fault.
//   - A statement with NOWAIT finds or changes no row if it would have to wait.
//   - A named lock in @idempotency_lock, which a user's transaction begins by setting, is released when that has ended.
//   - A script of one statement runs at the connection's level. It must lock only by a whole primary key, or it would lock gaps.
//
// An UPDATE counts only rows that it changes, so one that is a condition must always change something.

// Some of MySQL's error numbers.
const (
	mysqlDuplicateKey = "1062"
	mysqlLockTimeout  = "1205" // also MariaDB's answer to NOWAIT
	mysqlWouldWait    = "3572"
)

// mysqlStates are PostgreSQL's codes for MySQL's errors, whose own SQLSTATE is mostly HY000.
var mysqlStates = map[string]string{
	"1213": serializationFailure, mysqlLockTimeout: serializationFailure, "1020": serializationFailure,
	"1290": ReadOnly, "1792": ReadOnly, "1836": ReadOnly,
	"1044": notPermitted, "1142": notPermitted,
}

// The driver's error type has no methods for its number, and only tests import that driver.
var mysqlErrorText = regexp.MustCompile(`(?:^|: |\n)Error (\d{4})[ :]`)

func mysqlNumber(err error) string {
	if err != nil {
		if found := mysqlErrorText.FindStringSubmatch(err.Error()); found != nil {
			return found[1]
		}
	}
	return ""
}

// meansNoRow reports whether err is MySQL's way to say that the statement has found or changed no row.
func (s Statement) meansNoRow(err error) bool {
	switch mysqlNumber(err) {
	case mysqlDuplicateKey:
		return s.startsWith("INSERT")
	case mysqlLockTimeout, mysqlWouldWait:
		return strings.Contains(s.SQL, "NOWAIT")
	}
	return false
}

// setUpMySQL refuses a session or a database on which transactions would not hold.
func (db *DB) setUpMySQL(ctx context.Context) error {
	var autocommit, seesOnlySnapshot bool
	var packet, lockWait int
	var level, engine, table string
	err := errors.Join(
		ask(ctx, db.driver, "SELECT @@autocommit, @@max_allowed_packet, @@innodb_lock_wait_timeout", &autocommit, &packet, &lockWait),
		ask(ctx, db.driver, "SHOW VARIABLES WHERE variable_name IN ('transaction_isolation', 'tx_isolation')", new(string), &level),
		ask(ctx, db.driver, "SELECT table_name, engine FROM information_schema.tables WHERE table_schema = DATABASE() AND engine <> 'InnoDB'", &table, &engine),
	)
	switch {
	case err != nil:
		return err
	case !autocommit:
		return errors.New("autocommit is off, so nothing that is stored would be committed; add autocommit=1 to the connection string")
	case level == "READ-UNCOMMITTED":
		return errors.New("the connection is READ UNCOMMITTED, so it could replay what is then rolled back; use any other isolation level")
	case table != "":
		return fmt.Errorf("the table %q uses %s, where a rollback undoes nothing and a retry would write again; "+
			"change it with ALTER TABLE ... ENGINE=InnoDB, or move it to another database", table, engine)
	}
	_ = ask(ctx, db.driver, "SELECT @@innodb_snapshot_isolation", &seesOnlySnapshot) // only MariaDB has it

	db.own, db.standard = sql.LevelReadCommitted, isolationNamed(strings.ReplaceAll(strings.ToLower(level), "-", " "))
	db.shared = mysqlDriver{db.driver.(sqlDriver), seesOnlySnapshot, min(time.Duration(lockWait), 1) * time.Second}
	// Escaping can double a value, and 64 MiB is the driver's own limit.
	db.maxValue = min(packet, 64<<20) / 2 * 15 / 16
	return nil
}
