.PHONY: test-workloads

test-workloads: $(INSTALLED)
	PODBAY_TEST_KILLS=40 $(BIN)/pytest --timeout 0 --durations=0 tests/workloads/lengthy.py tests/volumes/test_lifecycle.py $(ARGS)
