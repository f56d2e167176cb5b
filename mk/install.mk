# WITH_CUDA=1 adds bora-cuda, which needs the CUDA toolkit to build.
INSTALL_CUDA = $(if $(filter 1,$(WITH_CUDA)),cuda)
INSTALLED_BINARIES = bin/bora $(INSTALL_CUDA:%=bin/bora-%)
DIST_NAME = bora-$(VERSION)-$(shell $(GO) env GOOS)-$(shell $(GO) env GOARCH)$(INSTALL_CUDA:%=-%)

.PHONY: install dist

install: bin/bora $(INSTALL_CUDA)
	install -d "$(DESTDIR)$(PREFIX:~%=$(HOME)%)/bin"
	install -m 755 $(INSTALLED_BINARIES) "$(DESTDIR)$(PREFIX:~%=$(HOME)%)/bin"

dist: bin/bora $(INSTALL_CUDA)
	rm -rf build/dist
	mkdir -p dist build/dist/$(DIST_NAME)/bin build/dist/$(DIST_NAME)/deploy
	cp $(INSTALLED_BINARIES) build/dist/$(DIST_NAME)/bin
	cp -R LICENSE README.md CHANGELOG.md docs build/dist/$(DIST_NAME)
	cp -R deploy/kserve deploy/kubernetes deploy/monitoring build/dist/$(DIST_NAME)/deploy
	tar -C build/dist -czf dist/$(DIST_NAME).tar.gz $(DIST_NAME)
