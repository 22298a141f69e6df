# All the work is in tools/build, which caches by input hash in $SSC_CACHE (~/.cache/ssc).
BUILD = python3 -B tools/build

.PHONY: all demo dist test test-full bench fuzz soak tcb lint clean python

all: python
	@$(BUILD)

demo: all
	@examples/demo.sh

dist: all
	@$(BUILD) dist

# TESTS takes pytest's arguments, such as TESTS="-k isolation".
test: all
	@$(BUILD) test -m 'not full' $(TESTS)

test-full: all
	@$(BUILD) test $(TESTS)

# BENCH takes the names of groups, such as BENCH="disks network". BENCH=--help lists them.
bench: all
	@PYTHONPATH=tests:tools/lab python3 -B -u -m bench $(BENCH)

# FUZZ takes the names of targets, such as FUZZ="cfg save".
FUZZ_SECONDS = 300
fuzz: python
	@$(BUILD) run tests/fuzz/run.sh $(FUZZ_SECONDS) $(FUZZ)

# SOAK takes options, such as SOAK="--cycles 40 --moves 2".
soak: all
	@PYTHONPATH=tests:tools/lab python3 -B -u -m soak $(SOAK)

tcb: all
	@$(BUILD) tcb

lint: python
	@$(BUILD) lint

clean:
	rm -rf build

python:
	@command -v python3 >/dev/null || { [ "$$(id -u)" = 0 ] && apt-get update && apt-get install -y python3; } \
		|| { echo 'python3 is missing: as root, run `apt-get install python3`' >&2; exit 1; }
