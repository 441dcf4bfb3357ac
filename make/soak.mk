.PHONY: test-soak

test-soak: $(INSTALLED)
	PODBAY_TEST_STEPS=300 PODBAY_TEST_KILLS=200 PODBAY_TEST_EXAMPLES=30 $(BIN)/pytest --timeout 0 \
		tests/snapshots/test_model.py tests/snapshots/soak_*.py tests/teams/test_schema.py $(ARGS)
