version: "2"
sql:
  - engine: postgresql
    schema: schema.sql
    queries: query.sql
    gen:
      go: {package: pgxqueries, out: pgxqueries, sql_package: pgx/v5, omit_unused_structs: true}
  - engine: postgresql
    schema: schema.sql
    queries: query.sql
    gen:
      go: {package: sqlqueries, out: sqlqueries, sql_package: database/sql, omit_unused_structs: true}
