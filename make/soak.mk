.PHONY: test-soak

test-soak: $(INSTALLED)
	PODBAY_TEST_STEPS=300 PODBAY_TEST_KILLS=200 $(BIN)/pytest --timeout 0 \
		tests/snapshots/test_model.py tests/snapshots/soak_*.py $(ARGS)
