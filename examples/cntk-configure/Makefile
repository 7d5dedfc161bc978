include Config.make

PYTHONS = $(PYTHON27_PATH) $(PYTHON34_PATH) $(PYTHON35_PATH) $(PYTHON36_PATH)

# Runs each thing that configure found.
versions.txt: versions
	./versions >$@
	$(SWIG_PATH)/bin/swig -version | grep Version >>$@
	for prefix in $(PYTHONS); do $$prefix/bin/python -V >>$@ 2>&1 || exit; done

versions: CPPFLAGS += -I$(OPENBLAS_PATH)/include
versions: LDFLAGS += $(foreach prefix,$(CUDA_PATH) $(OPENBLAS_PATH),-L$(prefix)/lib)
versions: LDLIBS = -lnvrtc -lopenblas

.DELETE_ON_ERROR:
