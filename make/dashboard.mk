.PHONY: vendor-xterm

XTERM := src/podbay/dashboard/static/vendor/xterm

# Copies the makers' release files, unmodified, at the versions in $(XTERM)/VERSIONS. It needs npm.
vendor-xterm:
	set -e; work=$$(mktemp -d); trap 'rm -r "$$work"' EXIT; \
	npm install --prefix "$$work" --ignore-scripts --no-audit --no-fund $$(cat $(XTERM)/VERSIONS); \
	from="$$work/node_modules/@xterm"; \
	cp "$$from/xterm/lib/xterm.mjs" "$$from/xterm/css/xterm.css" "$$from/xterm/LICENSE" $(XTERM); \
	cp "$$from/addon-fit/lib/addon-fit.mjs" $(XTERM); \
	cp "$$from/addon-fit/LICENSE" $(XTERM)/LICENSE.addon-fit
