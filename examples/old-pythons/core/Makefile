VPATH = core $(CONDA_PREFIX)/lib

cpu: libs/libtally.so libs/libgomp.so.1

gpu: CUDA = -DWITH_CUDA -lcudart
gpu: cpu libs/libcudart.so.10.0

# The bundled libraries must win over any others, so the run path is $ORIGIN alone.
libs/libtally.so: tally.c tally.h | libs
	$(CC) -O2 -fPIC -fopenmp -shared -Wl,-rpath,'$$ORIGIN' -o $@ $< $(CUDA)

libs/%: % | libs
	cp $< $@

libs:
	mkdir $@

tally.dll: tally.c tally.h
	$(CC) -O2 -shared -o $@ $< -Wl,--out-implib,libtally.dll.a

.PHONY: cpu gpu
