# Needs only Go and make. Tests that need redis-server, PostgreSQL or MariaDB start their own, or say that they were skipped.

MODULES := $(sort $(patsubst %/go.mod,%,$(shell find . -name go.mod -not -path '*/.*' -not -path '*/testdata/*')))
RACE = $(shell [ "$$(go env CGO_ENABLED)" = 1 ] && command -v $$(go env CC) >/dev/null && echo -race)
GOLANGCI_LINT ?= go run -gcflags=all=-dwarf=false github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0

# Each package starts its own servers, so this bounds them too. With more cores and memory: make test AT_ONCE='-p 8'
AT_ONCE ?= -p 3 -parallel 4

# These start first, so that none is left to run alone at the end.
SLOWEST = . ./sqlstore ./once ./client ./internal/test/install ./internal/test/sim ./internal/test/kills ./admin ./webhook
SUITES := $(addprefix test-in-,$(filter-out ./bench,$(MODULES)))

.PHONY: demo oncall quick test test-full $(SUITES) lint pin simulate soak bench

# These settings halve the first compilation, which is nearly all of a demo's time.
QUICK_RUN = CGO_ENABLED=0 GOGC=400 go run -tags nethttpomithttp2,purego -gcflags='all=-N -l -dwarf=false'

demo oncall:
	@$(QUICK_RUN) ./examples/$@

# The library's own tests that need no server and are not slow. Go skips a package that has not changed since it passed.
quick:
	@GOGC=400 go test -short -vet=off $(AT_ONCE) $(TESTFLAGS) . ./sqlstore ./client \
		$$(go list -f '{{if or .TestGoFiles .XTestGoFiles}}{{.ImportPath}}{{end}}' ./... | grep -vE '/examples/|/pgx|/test/(install|kills|testredis)')

# Compiling is half of the first run. With the flags in GOFLAGS, the programs that tests build find their packages in the
# build cache too. SQLite is translated C, which the race detector and its pointer checks make slow. Only its lib goes
# without the detector: the other packages have generic code that the linker shares with ours, which would show false races.
test: export GOFLAGS := $(shell go env GOFLAGS) $(RACE) -gcflags=all=-dwarf=false \
	'-gcflags=modernc.org/...=-dwarf=false -d=checkptr=0' '-gcflags=modernc.org/sqlite/lib=-dwarf=false -race=false'
test: export GOGC := 400
# The nested modules run one by one, beside the root module. What they share is compiled first, so that it is compiled once.
test:
	@[ -n "$(RACE)" ] || echo "the race detector is off for want of a C compiler"
	@go build ./internal/test/teststore
	@$(call run-suites,-j2)

# The same tests at their full sizes (a million rows, a hundred kills) and on every store, one package at a time. They also
# run on MySQL, whose mysqld is the one that IDEMPOTENCY_MYSQL_SERVER names, or else conda-forge's if there is micromamba.
test-full: export IDEMPOTENCY_FULL := 1
test-full:
	@if [ -z "$$IDEMPOTENCY_MYSQL_SERVER" ] && command -v micromamba >/dev/null; then \
		dir=$$(mktemp -d) && trap 'rm -rf "$$dir"' EXIT && chmod 755 "$$dir" && \
		micromamba create -y -q -p "$$dir/mysql" -c conda-forge mysql-server=8 || exit; export IDEMPOTENCY_MYSQL_SERVER="$$dir/mysql/bin/mysqld"; fi; \
	$(call run-suites,-j1 AT_ONCE='-p 1 -parallel 4 -timeout 1h')

# Runs each module's tests, also after a failure, and then says what was skipped.
run-suites = export IDEMPOTENCY_SKIP_LOG=$$(mktemp); $(MAKE) --no-print-directory --keep-going $(1) $(SUITES); status=$$?; \
	sort -u "$$IDEMPOTENCY_SKIP_LOG"; rm "$$IDEMPOTENCY_SKIP_LOG"; exit $$status

$(SUITES): test-in-%:
	@GORACE="atexit_sleep_ms=0 $$GORACE" go -C $* test -exec 'env GOGC=100' -vet=off -count=1 $(AT_ONCE) $(TESTFLAGS) $(if $(filter .,$*),$(SLOWEST)) ./...

# Nothing that is compiled here runs, so nothing is optimised.
lint: export GOFLAGS := $(shell go env GOFLAGS) '-gcflags=all=-N -l -dwarf=false'
lint:
	@set -e; for module in $(MODULES); do echo "lint $$module"; \
		(cd $$module && go vet ./... && go mod tidy -diff && $(GOLANGCI_LINT) run ./...); done
	@set -e; for target in windows/amd64 darwin/arm64 linux/386; do echo "build for $$target"; \
		GOOS=$${target%/*} GOARCH=$${target#*/} go build . ./admin ./crashtest ./once ./client ./pgxstore ./sqlstore ./storetest ./webhook; done

# A replace directive does not reach importers, so each adapter must require a commit of the root module that exists.
pin:
	@set -e; version=$$(TZ=UTC git show -s --abbrev=12 --date=format-local:%Y%m%d%H%M%S --format=v0.0.0-%cd-%h $$(git merge-base HEAD main)); \
	for module in $(filter ./contrib/%,$(MODULES)); do go -C $$module mod edit -require $$(go list -m)@$$version; done

SIM = go test -v -count=1 -vet=off -timeout 0 ./internal/test/sim

# Ten million operations take about an hour on two cores. For fewer: make simulate OPERATIONS=100000
# For other worlds than last time: make simulate FROM=1000000
simulate:
	$(SIM) -run 'TestBreaksAreCaught|TestSimulate' -operations $(or $(OPERATIONS),10000000) -from $(or $(FROM),1)

# On one store alone: make soak STORE=postgres
soak:
	$(SIM) -run 'TestOnRealStores/$(STORE)' -soak $(or $(OPERATIONS),20000) -from $(or $(FROM),1)

TABLES = $(shell sed -n 's/^func Benchmark\([A-Za-z0-9]*\).*/\1/p' bench/*_test.go) JSON
TABLE ?= $(TABLES)

# Each table has a process of its own, so that none inherits another's heap. For one alone: make bench TABLE=Redis
# With TINY=1 they only show that they work.
bench:
	$(if $(filter-out $(TABLES),$(TABLE)),$(error there is no table $(filter-out $(TABLES),$(TABLE)); choose from $(TABLES)))
	@set -e; for table in $(TABLE); do case $$table in \
		JSON) go test -run '^$$' -bench JSON -benchmem $(if $(TINY),-benchtime 1x) ./internal/fingerprint;; \
		*) go -C bench test -bench "^Benchmark$$table\$$" -benchtime 1x $(if $(TINY),-tiny);; \
	esac; done
