.PHONY: test-packages

test-packages: $(INSTALLED)
	$(BIN)/pytest --durations=0 tests/gateway/packages.py $(ARGS)
