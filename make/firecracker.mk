.PHONY: test-firecracker

# ARGS goes to pytest, as in `make test-firecracker ARGS="tests/machine -k frozen"`.
test-firecracker: $(INSTALLED)
	$(BIN)/python -m tests.kvm_host $(ARGS)
